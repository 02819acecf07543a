"""Cuts the samples into episodes, stores them, and announces each abnormal one."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter

import msgspec

from gemmscope.analysis import cards
from gemmscope.analysis.episodes.cutter import PAUSE_NS, Cutter
from gemmscope.analysis.episodes.notices import Notices
from gemmscope.analysis.episodes.usual import Row, UsualClocks
from gemmscope.analysis.explain import episodes as explain
from gemmscope.model.episode import Episode
from gemmscope.model.errors import RunError
from gemmscope.model.recording import Sample, group_by
from gemmscope.model.run_meta import DeviceInfo
from gemmscope.mqtt import payloads
from gemmscope.service.config import Config
from gemmscope.service.sensors import SensorFeeds
from gemmscope.store.ledger import Ledger
from gemmscope.telemetry import replay
from gemmscope.telemetry.owners import Owners
from gemmscope.telemetry.source import Device

log = logging.getLogger(__name__)

_SAVE_OPEN_S, _RETRY_S = 60.0, 1.0
_MOST_WAITING = 10_000


def _card_key(cutter: Cutter) -> str:
    return f"{cutter.device} {cutter.card.name}"


def _labelled(episode: Episode) -> Episode:
    return msgspec.structs.replace(episode, replay=episode.device.startswith(replay.PREFIX))


def problem(episode: Episode) -> str:
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(episode.start_ns / 1e9))
    over = "" if episode.holding else " It is not held back at the moment."
    return f"GPU {episode.device}, since {since}: {explain.finding(episode)}{over} {explain.next_step(episode)}"


class Episodes:
    def __init__(
        self, ledger: Ledger, sensors: SensorFeeds, config: Callable[[], Config], posted: Callable[[], None]
    ) -> None:
        self._ledger, self._sensors, self._config, self._posted = ledger, sensors, config, posted
        self._cutters: dict[str, Cutter] = {}
        self._heard_s: dict[str, float] = {}
        self._stored_clocks: Mapping[str, str] = {}
        self._owners = Owners()
        self._waiting: list[tuple[Episode, bool]] = []  # each with whether to announce it
        self._due, self._writing = asyncio.Event(), asyncio.Lock()
        self.notices = Notices()
        self.error: str | None = None

    async def recover(self) -> None:
        """Close the episodes that a crash left open, at the time when they were last seen."""
        self._stored_clocks = await self._ledger.usual_clocks()
        self._tell([x.closed() for x in await self._ledger.open_episodes()])

    @property
    def open(self) -> list[Episode]:
        return [_labelled(episode) for _, x in sorted(self._cutters.items()) if (episode := x.open)]

    def _new_cutter(self, gpu: Device) -> Cutter:
        info = DeviceInfo.model_validate(
            {"name": gpu.name, "telemetry": gpu.source, **gpu.ratings, "device": gpu.address}
        )
        cutter = Cutter(gpu.address, info.name, cards.ratings(gpu.address, info.name, [info]), UsualClocks())
        with contextlib.suppress(ValueError):  # damaged usual clocks can be learnt again
            rows = msgspec.json.decode(self._stored_clocks.get(_card_key(cutter), "[]"), type=list[Row])
            cutter.usual = UsualClocks(rows)
        return cutter

    def add(self, samples: Sequence[Sample]) -> None:
        now_s, processes = time.monotonic(), self._owners.of(self._sensors.pids)
        for device, own in group_by(attrgetter("device"), samples).items():
            if device not in self._cutters and device in self._sensors.gpus:
                self._cutters[device] = self._new_cutter(self._sensors.gpus[device])
            if cutter := self._cutters.get(device):
                cutter.expected, self._heard_s[device] = self._config().episodes.expected or (), now_s
                self._tell(cutter.add(own, processes.get(device, ())))
        for device in [x for x, heard_s in self._heard_s.items() if now_s - heard_s > PAUSE_NS / 1e9]:
            del self._heard_s[device]
            self._tell(self._cutters[device].close())

    def close_all(self) -> None:
        for cutter in self._cutters.values():
            self._tell(cutter.close())

    async def start_over(self) -> None:
        """Close all episodes, and treat the next samples as coming from different cards."""
        self.close_all()
        await self.flush()
        with contextlib.suppress(RunError):
            self._stored_clocks = await self._ledger.usual_clocks()
        self.close_all()
        self._cutters, self._heard_s = {}, {}

    def _tell(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self._due.set()
            self._keep(_labelled(episode), self.notices.is_news(episode))

    def _keep(self, episode: Episode, news: bool) -> None:
        self._waiting.append((episode, news))
        del self._waiting[:-_MOST_WAITING]
        if news and episode.state == "open":
            log.warning("%s", problem(episode))
        elif news:
            log.info("GPU %s: the abnormal episode has ended. %s", episode.device, explain.finding(episode))

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), _RETRY_S if self.error else _SAVE_OPEN_S)
            self._due.clear()
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        async with self._writing:
            still_open, config = self.open, self._config()
            for episode in filter(self.notices.is_news, still_open):  # its notice's hold-off has expired
                self._keep(episode, news=True)
            taken, self._waiting = self._waiting, []
            if not (taken or still_open):
                return
            told = [x for x, news in taken if news and config.mqtt]
            messages = [(x, payloads.encode(explain.as_json(x, config.episodes.publish_users))) for x in told]
            usual = {_card_key(x): x.usual.rows() for x in self._cutters.values()}
            try:
                await self._ledger.save_episodes([*(x for x, _ in taken), *still_open], messages, usual)
            except RunError as error:
                if not self.error:
                    log.error("Cannot store episodes: %s. They wait in memory.", error)
                self.error, self._waiting = str(error), taken + self._waiting
                return
            self.error = None
            if messages:
                self._posted()
