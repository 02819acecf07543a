"""The dashboard's URLs: who may see them, and what each shows."""

import asyncio
import contextlib
import functools
import heapq
import ipaddress
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from msgspec import structs

from gemmscope.analysis.explain.episodes import span
from gemmscope.model.episode import Episode
from gemmscope.model.errors import InputError, RunError
from gemmscope.model.recording import group_by
from gemmscope.report.html import dashboard
from gemmscope.report.html.dashboard import Board, RunRow, Scheduled, View
from gemmscope.report.html.dashboard_charts import PERIODS, Charts
from gemmscope.service.config import MetricsServer, Schedule
from gemmscope.service.episodes import problem
from gemmscope.service.node import Node
from gemmscope.service.web_children import Renderers
from gemmscope.service.web_reply import HTML, Turns, WebReply
from gemmscope.store import run_file
from gemmscope.store.background import Background

_MOST_ABNORMAL, _LATEST_EPISODES, _LATEST_RUNS = 1000, 12, 10
_SEARCHED_FOR_ONE_GPU = 500


def _plain(host: str) -> str:
    return host.lower().strip("[]").removesuffix(".")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _own_names(settings: MetricsServer) -> set[str]:
    machine = socket.gethostname()
    return {
        *map(_plain, (machine, machine.partition(".")[0], socket.getfqdn(), settings.host, *(settings.names or ())))
    }


def _rhythm(schedule: Schedule) -> str:
    if not schedule.at:
        return f"every {span(schedule.every or 0)}"
    return "{} at {:02}:{:02}".format(", ".join(schedule.days or ["daily"]), *schedule.at)


@functools.lru_cache(4 * _LATEST_RUNS)
def _run_row(path: Path, changed_ns: int) -> RunRow:
    return RunRow.of(run_file.read_meta(path))


def _latest_runs(home: Path) -> Iterator[RunRow]:
    for path in heapq.nlargest(_LATEST_RUNS, (home / "runs").glob("*.sqlite")):
        with contextlib.suppress(InputError, OSError):  # skip a damaged run; `gemmscope runs` reports it
            row = _run_row(path, path.stat().st_mtime_ns)
            # Bypass the cache for a running run, since killing its process does not change its file.
            yield _run_row.__wrapped__(path, 0) if row.status == "running" else row


class Dashboard:
    def __init__(self, node: Node, settings: MetricsServer, listening_on: Sequence[str]) -> None:
        self._node, self._settings, self._only_loopback = node, settings, all(map(_is_loopback, listening_on))
        self._names: set[str] | None = None
        self._drawing, self._renderers = Turns(), Renderers(node.home)

    async def _is_ours(self, host: str) -> bool:
        # Check the host name against DNS rebinding: any site could point its own name at this port, and have its
        # visitors' browsers read the page.
        if _is_loopback(host):
            return True
        self._names = self._names or await asyncio.to_thread(_own_names, self._settings)  # may block on DNS
        return host in self._names

    @property
    def _with_users(self) -> bool:
        return self._only_loopback or self._node.config.episodes.publish_users

    async def reply(self, host: str, path: str, asked: Mapping[str, str]) -> WebReply:
        if not await self._is_ours(_plain(host)):
            return WebReply.text(HTTPStatus.FORBIDDEN, "The dashboard does not answer to this name; see metrics.names.")
        if path != "/":
            return await self._renderers.page(path, asked, self._with_users)
        view = View(**{key: asked[key] for key in View._fields if key in asked})
        if view.span not in PERIODS:
            return WebReply.text(HTTPStatus.BAD_REQUEST, f"span: choose one of {', '.join(PERIODS)}.")
        if view.refresh not in ("", "on", "off"):
            return WebReply.text(HTTPStatus.BAD_REQUEST, "refresh: choose on or off.")
        view = view._replace(refresh="on" if view.refresh == "on" else "")
        async with self._drawing.mine():
            reply = WebReply.of(HTTPStatus.OK, HTML, await self._page(view))
        return reply._replace(refresh_s=dashboard.REFRESH_S if view.refresh else None)

    def _shown(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Return the episodes, the latest first, without users unless those may be shown."""
        ordered = sorted(episodes, key=lambda x: (x.state == "open", x.start_ns), reverse=True)
        if self._with_users:
            return ordered
        return [
            structs.replace(x, processes=tuple(structs.replace(y, user=None) for y in x.processes)) for x in ordered
        ]

    async def _page(self, view: View) -> bytes:
        node, charts = self._node, Charts(PERIODS[view.span], time.time())
        from_ns, most = int(charts.across.low) * 10**9, _SEARCHED_FOR_ONE_GPU if view.gpu else _LATEST_EPISODES
        abnormal = await node.ledger.episodes(from_ns, most=_MOST_ABNORMAL, only_abnormal=True)
        latest = await node.ledger.episodes(from_ns, most=most + len(node.sensors.gpus))
        status, going = await node.status(), node.episodes.open

        def current(stored: Sequence[Episode], live: Sequence[Episode]) -> list[Episode]:
            # The stored copy of an open episode is up to a minute old, so the live one replaces it.
            return self._shown([*{(x.device, x.start_ns): x for x in (*stored, *live)}.values()])

        told = {problem(x) for x in going if x.abnormal}
        board = Board(
            status=status,
            faults=[x for x in status["problems"] if x not in told],
            going=self._shown(going),
            abnormal=current(abnormal, [x for x in going if x.abnormal]),
            latest=[x for x in current(latest, going) if view.gpu in ("", x.device)][:_LATEST_EPISODES],
            all_abnormal=len(abnormal) < _MOST_ABNORMAL,
            scheduled=self._scheduled(),
        )

        def draw() -> bytes:
            faults = [*board.faults, *self._read_minutes(charts)]
            whole = replace(board, faults=faults, runs=list(_latest_runs(node.home)))
            return dashboard.render(whole, charts, view).encode(errors="replace")

        drawing = asyncio.create_task(asyncio.to_thread(draw), name="draw dashboard")
        try:
            return await asyncio.shield(drawing)
        finally:  # a thread cannot be cancelled, so hold the turn until it ends, even if the visitor has left
            await asyncio.wait([drawing])

    def _read_minutes(self, charts: Charts) -> list[str]:
        """Fill the charts one step at a time, so that the writer is never blocked. Return any error messages."""
        try:
            with contextlib.closing(Background(self._node.home, create=False)) as store:
                for first in charts.first_minutes:
                    charts.add(first, store.summed(first, charts.period.step_minutes))
        except RunError as error:
            return [f"The charts are incomplete: {error}"]
        return []

    def _scheduled(self) -> list[Scheduled]:
        results = [x for x in self._node.queue.results if x["configured"]]
        return [
            Scheduled(name, [*map(_rhythm, own)], [x for x in results if x["name"] == name])
            for name, own in group_by(lambda schedule: schedule.experiment, self._node.config.schedules).items()
        ]
