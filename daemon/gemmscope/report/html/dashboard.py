"""The service's dashboard."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlencode

from gemmscope.analysis.explain import episodes as explain
from gemmscope.analysis.explain.words import counted
from gemmscope.model.episode import Episode
from gemmscope.report.episodes import who
from gemmscope.report.html import fill
from gemmscope.report.html.dashboard_charts import PERIODS, Charts
from gemmscope.report.service import doing
from gemmscope.report.text import fixed
from gemmscope.store.run_file import Listed
from gemmscope.telemetry import replay

REFRESH_S = 30
_MOST_TOLD, _FIRST_TOLD = 50, 5


class View(NamedTuple):
    """What the address asks for."""

    span: str = "day"
    gpu: str = ""
    refresh: str = ""

    def link(self, **changes: str) -> str:
        return "?" + urlencode({key: value for key, value in (self._asdict() | changes).items() if value})


class RunRow(NamedTuple):
    run_id: str
    name: str | None
    status: str | None
    started_ns: int
    trials: int

    @classmethod
    def of(cls, run: Listed) -> "RunRow":
        return cls(run.path.stem, run.meta.name, run.meta.status, run.meta.started_ns, run.trials)


class Scheduled(NamedTuple):
    name: str
    rhythms: list[str]
    results: list[Mapping[str, Any]]  # the last on each device


@dataclass(frozen=True)
class Board:
    status: Mapping[str, Any]
    faults: Sequence[str]  # of the service, as against its GPUs' episodes
    going: Sequence[Episode]
    abnormal: Sequence[Episode]  # this and the next with those that go on, and the latest first
    latest: Sequence[Episode]
    all_abnormal: bool  # whether none was left out
    scheduled: Sequence[Scheduled]
    runs: Sequence[RunRow] = ()


def when(t_ns: float) -> str:
    return time.strftime("%a %d %b %H:%M", time.localtime(t_ns / 1e9))


def _state(gpu: Mapping[str, Any] | None, going: Episode | None, paused: bool) -> tuple[str, str]:
    """Return a class and a few words."""
    if gpu is None:
        return "quiet", "not sampled now"
    if paused:
        return "quiet", "paused"
    if not (gpu["up"] and gpu["sample"]):
        return "bad", "no readings"
    if going and going.abnormal:
        return ("bad", "held back") if going.holding else ("quiet", "held back earlier")
    return ("good", "working") if going else ("quiet", "no work seen")


def _gpu(device: str, board: Board, charts: Charts) -> dict[str, Any]:
    gpu = next((x for x in board.status["gpus"] if x["device"] == device), None)
    going = next((x for x in board.going if x.device == device), None)
    sample = (gpu and gpu["sample"]) or {}
    return {
        "device": device,
        "name": gpu and gpu["name"],
        "state": _state(gpu, going, board.status["state"] == "paused"),
        "now": {x: fixed(sample.get(x), ".0f") for x in ("core_mhz", "power_w", "power_limit_w", "temp_c")},
        "going": going,
        "panels": list(charts.panels(device)),
        "backdrop": charts.backdrop([x for x in board.abnormal if x.device == device]),
    }


def _headline(board: Board) -> tuple[str, str]:
    gpus, held = board.status["gpus"], sum(bool(x.holding) for x in board.going)
    if board.status["state"] == "paused":
        return "quiet", "The service is paused, and reads no sensors."
    if not gpus:
        return "quiet", "No GPU was found."
    if held:
        return "bad", f"{held} of {counted(len(gpus), 'GPU')} {'is' if held == 1 else 'are'} held back now."
    if silent := sum(not x["up"] for x in gpus):
        return "bad", f"{silent} of {counted(len(gpus), 'GPU')} {'gives' if silent == 1 else 'give'} no readings."
    total = counted(len(gpus), "GPU")
    if earlier := sum(x.abnormal for x in board.going):
        return "quiet", f"{earlier} of {total} {'was' if earlier == 1 else 'were'} held back in the last few minutes."
    if unjudged := sum(bool(explain.unjudged_clock(x)) for x in board.going):
        return "quiet", f"No fault shows now, but the clock of {unjudged} of {total} is not always judged."
    return "good", f"Nothing is abnormal now, with work on {len(board.going)} of {total}."


def render(board: Board, charts: Charts, view: View) -> str:
    devices = sorted({x["device"] for x in board.status["gpus"]} | charts.devices)

    def chosen(episodes: Sequence[Episode]) -> list[Episode]:
        return [x for x in episodes if view.gpu in ("", x.device)]

    return fill(
        "dashboard.html",
        board=board,
        status=board.status,
        view=view,
        replay_prefix=replay.PREFIX,
        spans=list(PERIODS),
        headline=_headline(board),
        gpus=[_gpu(device, board, charts) for device in devices if view.gpu in ("", device)],
        ticks=charts.ticks,
        step={1: "minute", 60: "hour"}.get(minutes := charts.period.step_minutes, f"{minutes} minutes"),
        abnormal=chosen(board.abnormal),
        latest=chosen(board.latest),
        most={"told": _MOST_TOLD, "first": _FIRST_TOLD},
        refresh_s=REFRESH_S,
        now=time.strftime("%a %d %b %H:%M:%S %Z"),
        explain=explain,
        **{function.__name__: function for function in (when, who, doing, fixed, counted)},
    )


def render_runs(runs: Sequence[RunRow], left_out: int) -> str:
    return fill("runs.html", runs=runs, left_out=left_out, when=when)
