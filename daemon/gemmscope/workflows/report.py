"""`report`: a run as a page, or as text for an issue, with the command that repeats it."""

import contextlib
import getpass
import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from gemmscope.analysis.summarize import arm_named, summarize
from gemmscope.experiment.spec.file import FLAG_FACTORS, Experiment, ProblemSpec, Vary
from gemmscope.formats import shell
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError, bad_input
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import BENCH
from gemmscope.model.summary import Summary
from gemmscope.report import markdown
from gemmscope.report.anonymous import without_names
from gemmscope.report.facts import Repeat
from gemmscope.report.html import page, sweep
from gemmscope.report.text import printable
from gemmscope.report.titles import arm_name, titled
from gemmscope.worker.environment import HIDDEN
from gemmscope.workflows import stored
from gemmscope.workflows.traces import TraceTelemetry, as_one

_FORMATS = {"html": "html", "htm": "html", "md": "md", "markdown": "md"}
_STAND_INS = "USER1, HOST1, DIR1 and the like stand for names that were left out."
_SETTING_FLAGS = {"name", "device", "precision", "margin", "budget", "seed", "python", "launcher"}


def _unusual(model: type[BaseModel], content: dict[str, Any], always: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return what differs from the defaults, as JSON has them."""
    defaults = json.loads(json.dumps({name: x.default for name, x in model.model_fields.items()}, default=str))
    return {key: value for key, value in content.items() if key in always or value != defaults.get(key)}


def _flags(problems: list[dict[str, Any]], vary: dict[str, Any], settings: dict[str, Any]) -> list[str] | None:
    """Return the flags of `run`, or None where flags cannot say it."""
    if len(problems) != 1 or vary.keys() - FLAG_FACTORS or set(settings) - _SETTING_FLAGS:
        return None
    problem, levels = problems[0], [level for given in vary.values() for level in given]
    if {"lda", "ldb", "ldc"} & set(problem) or any(not isinstance(level, str) or "," in level for level in levels):
        return None
    flags = {
        "shape": "{m}x{n}x{k}".format_map(problem),
        "dtype": problem["dtype"],
        "trans": problem.get("trans_a", "N") + problem.get("trans_b", "N"),
        "batch": problem.get("batch"),
        **{factor: ",".join(given) for factor, given in vary.items()},
        **{key: shell.local()[0].command(value) if key == "launcher" else value for key, value in settings.items()},
    }
    words = [word for flag, value in flags.items() if value is not None for word in (f"--{flag}", str(value))]
    return words if all(word == printable(word) for word in words) else None


def _command(*words: str) -> str:
    return "\n".join(shell.for_each(lambda x: [x.command(["gemmscope", *words])]))


def _run_command(experiment: Any) -> str | None:
    try:
        problems = [_unusual(ProblemSpec, problem, always=("trans_a", "trans_b")) for problem in experiment["problem"]]
        vary = _unusual(Vary, experiment["vary"], always=("data",))  # with no factor at all, the default grid would run
        settings = _unusual(Experiment, {key: x for key, x in experiment.items() if key not in ("problem", "vary")})
        if flags := _flags(problems, vary, settings):
            return _command("run", *flags)
    except (AttributeError, LookupError, TypeError):  # not as we write it
        return None
    content = {"name": experiment.get("name"), "problem": problems, "vary": vary} | settings
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=100)
    return "\n".join(shell.for_each(lambda x: x.given_file(["gemmscope", "run"], text).split("\n")))


def repeat(
    recording: Recording, reference: str, baseline: str | None, margin: float | None, more: Sequence[str] = ()
) -> Repeat:
    """Return the command, with the `baseline` and `margin` that the user gave for this report."""
    flags = [*(["--baseline", baseline] if baseline else []), *(["--margin", f"{100 * margin:g}%"] if margin else [])]
    typed = recording.meta.command
    command = "\n".join(shell.respelt(typed)) if typed else _run_command(recording.meta.experiment)
    if recording.kernel_times and not command:
        words = ["report" if "--against" in more else "analyze", reference, *more, *flags]
        return Repeat("To analyse these traces again:", _command(*words))
    if not command:
        made = (
            "gemmscope.bench made this run"
            if recording.meta.kind == BENCH
            else "The command that made this recording is unknown"
        )
        lead = f"{made}. To analyse it again:"
        return Repeat(lead, _command("analyze", reference, *flags))
    if flags:
        command += "\n" + _command("analyze", "last", *flags)
    hidden = f", replace each {HIDDEN} and enter" if HIDDEN in command else ""
    return Repeat(f"To run this again{hidden}:", command)


def format_of(asked: str | None, file: Path | None) -> str:
    if asked is not None:
        if asked.lower() not in _FORMATS:
            raise InputError(f"--format: {asked!r} is neither html nor md")
        return _FORMATS[asked.lower()]
    if file and file.suffix[1:].lower() not in _FORMATS:
        raise InputError(f"{file}: ends in neither .html nor .md; choose one with --format")
    return _FORMATS[file.suffix[1:].lower()] if file else "md"


@dataclass(frozen=True)
class Report:
    recording: Recording
    reference: str  # the RUN that the user gave
    baseline: str | None = None
    margin: float | None = None
    flags: Sequence[str] = ()  # the rest of what the user gave, for traces

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.recording, arm_name(self.recording, self.baseline, as_title=False), self.margin)

    @cached_property
    def titled(self) -> "Report":
        """The same, with its sides named for people."""
        if (recording := titled(self.recording)) is self.recording:
            return self
        return replace(self, recording=recording, baseline=arm_name(self.recording, self.baseline, as_title=True))

    def _repeat(self) -> Repeat:
        return repeat(self.recording, self.reference, self.baseline, self.margin, self.flags)

    def html(self, keep_names: bool = True) -> str:
        report = self.titled if keep_names else self.titled._anonymous()
        if report.summary.points is not None:
            return sweep.render(report.summary, report._repeat())
        return page.render(report.recording, report.summary, report._repeat())

    def markdown(self, keep_names: bool = False, verbose: bool = False) -> str:
        report = self.titled if keep_names else self.titled._anonymous()
        if (again := report._repeat()) != self._repeat():
            again = replace(again, lead=f"{_STAND_INS} {again.lead}")
        return markdown.render(report.summary, again, verbose)

    def _anonymous(self) -> "Report":
        baseline = self.baseline
        if baseline is not None and all(trial.arm != baseline for trial in self.recording.trials):
            # Settled first, so that a refusal names the arms as the user knows them.
            baseline = arm_named(baseline, [arm.name for arm in self.summary.arms])
        user = ""
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            user = getpass.getuser()
        given = replace(self.recording, meta=self.recording.meta.updated(given=[self.reference, baseline, *self.flags]))
        recording = without_names(given, user, socket.gethostname())
        reference, baseline, *flags = recording.meta.to_json()["given"]
        return Report(recording, reference, baseline, self.margin, flags)


def of_run(run: str, against: str | None, baseline: str | None, margin: float | None, logs: TraceTelemetry) -> Report:
    sides = stored.load_sides([run] if against is None else [against, run], logs.warn, logs)
    given = [
        ("against", against),
        *(("telemetry", x) for x in logs.paths),
        ("timezone", logs.timezone),
        ("device", logs.device),
    ]
    flags = [word for flag, value in given if value is not None for word in (f"--{flag}", legible(str(value)))]
    return Report(as_one(sides) if sides[1:] else sides[0], run, baseline, margin, flags)


def save(text: str, file: Path) -> None:
    """Write the report in full or not at all. Only an earlier report may be overwritten."""
    with bad_input(file, OSError, RuntimeError):  # the latter for a loop of links
        if file.exists() and not file.is_file():  # such as a pipe
            file.write_text(text, encoding="utf-8")
            return
        target = file.resolve()
        if target.exists() and target.stat().st_size and not _is_report(target):
            raise InputError(f"{file}: exists already, and is not a gemmscope report; remove it or choose another name")
        draft = target.with_name(f".gemmscope-{os.getpid()}")
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _is_report(path: Path) -> bool:
    """Return whether it has our mark, at the top of a page or at the end of Markdown."""
    with path.open("rb") as file:
        start = file.read(64)
        file.seek(max(0, path.stat().st_size - 64))
        return markdown.MARK.encode() in start + file.read()
