"""Markdown, the terminal, the command that repeats a run, and the `report` command."""

import html
import re
import shlex
import subprocess
from dataclasses import replace

import pytest
from cmarkgfm import Options, github_flavored_markdown_to_html
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from typer.testing import CliRunner

import awkward
from awkward import AWKWARD, NAMES, with_meta
from commands import ROOT, as_json, in_process, on_linux
from gemmscope.analysis.summarize import summarize
from gemmscope.cli.app import app
from gemmscope.experiment.spec.file import Experiment
from gemmscope.formats import recording_folder
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batches, Recording
from gemmscope.model.run_meta import RunMeta
from gemmscope.model.timing import PROCESS, REPORTED
from gemmscope.report import markdown, terminal
from gemmscope.report.text import printable
from gemmscope.workflows import report, run, stored
from gemmscope.workflows.report import Report, repeat
from simulated import Load, record


def parsed(text):
    """By GitHub's parser, with raw HTML let through so that it would be seen."""
    return github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE)


def words(page):
    return html.unescape(re.sub(r"</?(p|code|strong)>", "", page)).split()


@pytest.mark.parametrize(("verbose", "first_cell"), [(False, ""), (True, "2<")])
def test_names_stay_text_in_markdown(verbose, first_cell):
    page = parsed(Report(awkward.named(NAMES), "x").markdown(keep_names=True, verbose=verbose))
    ours = {"p", "strong", "code", "ul", "li", "table", "thead", "tbody", "tr", "th", "td", "details", "summary", "pre"}
    assert set(re.findall(r"<(\w+)", page)) <= ours
    cells = re.findall(r"<tr>\n<td><code>(.*)</code></td>\n<td align=\"right\">" + first_cell, page)
    assert [*map(html.unescape, cells)] == [*map(printable, NAMES)]
    assert not re.search(r"[@#$]|:smile:|www", re.sub(r"(?s)<code.*?</code>", "", page))


@given(st.lists(st.sampled_from([*"`*_\\|<>[]()!#@&~-+=.:;$ \n1a", "```", "www.a.org", "1.", "<b>"]), min_size=1))
def test_any_sentence_reads_as_it_was_written(pieces):
    text = "".join(pieces)
    page = parsed(markdown.sentence(text))
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "code"}
    assert words(page) == printable(text).split()


def test_a_tuning_run_leads_with_its_pick_in_the_words_of_its_comparison():
    facts = {key: {"kernel": key, "kernel_asked": key} for key in ("default", "a")}
    found = record({key: Load(work=1 + (key == "a"), trial=facts[key]) for key in facts}, trials=2, length_s=0.4)
    figures = {"solution": None, "time_us": 1, "cycles": None, "error": 0, "correct": True}
    kernels = [{"id": key, "kernel": key, **figures} for key in facts]
    entry = {"problem": found.trials[0].problem._asdict(), "kernels": kernels, "left_out": 0}
    found = with_meta(found, margin=0.01, tuning=[entry | {"challenger": "a", "finished": True}])
    pick, comparison, *_ = Report(found, "x").markdown().split("\n\n")
    assert "Keep the default" in pick
    assert re.search(r"is (\S+) \S+ slower", pick)[1] == re.search(r"is (\S+) slower", comparison)[1]
    assert "Keep the default" not in Report(with_meta(found, tuning=[7]), "x").html()


def test_a_wrong_result_does_not_lead():
    works = {"base": 1, "wrong": 0.2, "right": 0.8}
    loads = {key: Load(work=work, trial={"kernel": key, "correct": key != "wrong"}) for key, work in works.items()}
    assert Report(record(loads, trials=2, length_s=0.4), "x").markdown().startswith("**right takes")


def test_our_own_commands_become_code():
    page = Report(with_meta(Recording(), run_id="x", notes=["Try `gemmscope <b>`."]), "x").html()
    assert "Try <code>gemmscope &lt;b&gt;</code>." in page
    assert parsed(markdown.sentence("Try `gemmscope run`, then.")) == "<p>Try <code>gemmscope run</code>, then.</p>\n"


def test_names_survive_export(tmp_path):
    before = awkward.named(NAMES)
    # Round times would be taken for a spreadsheet's work.
    before.trials = [replace(x, start_ns=x.start_ns + 1, end_ns=x.end_ns + 1) for x in before.trials]
    before.batches = {
        key: Batches(x._replace(start_ns=x.start_ns + 1) for x in own) for key, own in before.batches.items()
    }
    before.samples = []
    recording_folder.write(before, tmp_path)
    after = stored.load(str(tmp_path), pytest.fail)
    assert after.trials == before.trials
    assert Report(after, "x").markdown() == Report(before, "x").markdown()
    assert "=1+1" in (text := (tmp_path / "trials.csv").read_text()) and ",=" not in text


def test_markdown_stays_short():
    text = Report(awkward.many(6), "x").markdown()
    assert len(text) < 10_000
    assert text.startswith("**d5-k5 is ")
    assert "Left out for length: 29 of the comparisons" in text


@pytest.mark.parametrize("name", ["no trials", "wrong result", "odd run.json", "problems", "region", "launches"])
def test_findings_come_first_and_notes_are_kept(name):
    summary = summarize(recording := AWKWARD[name]())
    for text in (" ".join(words(parsed(Report(recording, "x").markdown()))), terminal.render(summary).plain):
        text = " ".join(text.split())
        assert text.startswith(" ".join(summary.findings))
        assert all(note in text for note in summary.notes)


@pytest.mark.parametrize(
    "secret",
    [
        "/home/alice/venv/bin/python",
        "/mnt/nfs/lab/alice/run.sh",
        r"C:\Users\Alice\bench.exe",
        "ssh -p 22 -l alice node7.lab.example",
        "ssh alice@node7",
        "srun --nodelist=node7,node7b --account alice",
        "srun -w node7",
        "cc -L/mnt/alice/lib file:///mnt/alice/x node7:/x",
        "MASTER_ADDR=node7 USER=alice",
        "http://node7:8080/x",
        "docker run -v /scratch/alice:/data",
        "carol_on_Bench-3",  # this machine's own
    ],
)
def test_markdown_names_nobody_unless_asked(secret, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "carol")
    monkeypatch.setattr("socket.gethostname", lambda: "bench-3.lab.example")
    command = shlex.join(["gemmscope", "compare", "plain", secret])
    found = Report(with_meta(awkward.named(["plain", secret]), command=command, run_id=secret), "x", secret)
    names = re.compile("alice|node7|carol|bench-3|example", re.IGNORECASE)
    assert names.findall(text := found.markdown()) == []
    assert "Cause: kernel selection" in text and "stand for names" in text
    assert names.search(found.markdown(keep_names=True))


def test_a_name_goes_wherever_it_stands_and_arms_stay_apart(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "work")
    command = "PATH=/usr/lib:/opt/bin /home/alice /home/bob"
    recording = with_meta(awkward.named(["alice-build", "bob-build", "USER1-build"]), command=command)
    text = Report(recording, "x").markdown(verbose=True)
    assert re.findall(r"(?m)^\| `(.*)` \|", text) == ["USER2-build", "USER3-build", "USER1-build"]
    assert "PATH=/usr/lib:/opt/bin DIR1/USER2 DIR1/USER3" in text.replace('"', "")  # Windows' shells get quotes
    assert "work at equal clock" in text  # our own words are nobody's name


@pytest.mark.parametrize("name", ["names", "long names", "problems", "launches"])
def test_the_terminal_keeps_to_80_columns(name):
    summary = summarize(AWKWARD[name]())
    text = terminal.render(summary).plain
    assert max(map(cell_len, text.splitlines())) <= 80
    assert all("".join(printable(arm.name).split()) in "".join(text.split()) for arm in summary.arms)


def test_the_terminal_keeps_a_path_whole():
    path = "/a/long/folder" * 8
    summary = replace(summarize(AWKWARD["one arm"]()), notes=[f"See {path} for more."])
    assert path in terminal.render(summary).plain


@pytest.mark.parametrize(("timing", "unit", "time"), [(PROCESS, "s", "5.030"), (REPORTED, "ms", "125.7")])
def test_times_get_a_fitting_unit(timing, unit, time):
    summary = summarize(replace(awkward.programs(timing), samples=[]))
    assert re.search(rf"\n +{unit}\nold +{time}\n", terminal.render(summary).plain)
    assert re.search(rf"arm +trials +{unit}\nold +4 +{time}\n", terminal.render(summary, verbose=True).plain)


SHAPE = {"m": 64, "n": 32, "k": 16, "dtype": "fp32"}


@pytest.mark.parametrize(
    "content",
    [
        {"problem": SHAPE},
        {"problem": SHAPE | {"trans_b": "T", "batch": 3}, "vary": {}, "name": "-it's $(x)", "budget": "1.5s"},
        {"problem": SHAPE, "vary": {"data": ["sparse:0.9"], "cache": ["warm", "rotated"]}, "launcher": "env 'A=b c'"},
        {"problem": [SHAPE, SHAPE | {"lda": 128}], "device": "0000:03:00.0", "margin": "2%", "name": "END\n\x1b$x"},
        {"problem": SHAPE, "vary": {"env": [{}, {"HIP_X": "1"}], "kernel": ["a,b", "7"], "python": [None, "/x/py"]}},
        {"problem": SHAPE, "vary": {"data": [{"a": "/a.npy", "b": "/b.npy"}]}, "trial_time": "1s", "seed": 4},
    ],
)
@on_linux
def test_the_command_repeats_the_experiment(content, tmp_path, monkeypatch):
    """A real shell reads the command, and `run` reads what the shell passed on."""
    experiment = Experiment.model_validate(content)
    command = repeat(Recording(meta=RunMeta(experiment=experiment.model_dump(mode="json"))), "x", None, None).command
    script = "gemmscope() { printf '%s\\0' \"$@\"; cat >input; }\n" + command
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    arguments = done.stdout.decode().replace("/dev/stdin", str(tmp_path / "input")).split("\0")[:-1]

    def caught(_, *experiments):
        raise InputError(experiments)

    monkeypatch.setattr(run, "run", caught)
    assert CliRunner().invoke(app, arguments).exception.args[0] == (experiment, experiment)


def test_a_bare_folder_is_analysed_again():
    command = repeat(Recording(), "my run", "b", 0.02).command
    assert command.replace('"', "'") == "gemmscope analyze 'my run' --baseline b --margin 2%"


def test_only_an_earlier_report_is_overwritten(tmp_path):
    found, file = Report(AWKWARD["no trials"](), "x"), tmp_path / "out"
    for text in (found.html(), found.markdown(), found.html()):
        report.save(text, file)
        assert file.read_text() == text
    file.write_text("my notes")
    for target, cause in (
        (file, "not a gemmscope report"),
        (tmp_path, "directory|denied"),
        (tmp_path / "a/b", "No such"),
    ):
        with pytest.raises(InputError, match=cause):
            report.save("new", target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my notes"]


def test_the_format_must_be_known(tmp_path):
    assert report.format_of("MD", tmp_path / "a.html") == "md"
    for asked, file in (("pdf", None), (None, tmp_path / "a.txt")):
        with pytest.raises(InputError, match="--format"):
            report.format_of(asked, file)


def test_the_command(tmp_path):
    folder, file = ROOT / "tests/recordings/launch", tmp_path / "a.HTML"
    assert as_json("report", folder, "-o", file) == {
        "run_id": "launch",
        "format": "html",
        "file": str(file),
        "text": None,
    }
    assert file.read_text().startswith("<!DOCTYPE html>")
    assert in_process("report", folder, "--baseline", "eager", "--margin", "5%").stdout.startswith("**graph takes 70")
