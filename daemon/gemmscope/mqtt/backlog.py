"""The in-memory queue of messages for the broker. It is bounded, and counts each sample as sent, dropped or pending."""

import asyncio
import secrets
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gemmscope.model.recording import Sample
from gemmscope.mqtt import payloads

MAX_SAMPLES = 20_000
_MAX_NOTICES = 1000


class Message(NamedTuple):
    topic: str  # below the node's root
    payload: bytes
    samples: int = 0


class Backlog:
    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.produced = self.sent = self.dropped = self.pending = self.notices_dropped = 0
        self._boot_id = secrets.token_hex(16)
        self._seq: Counter[str] = Counter()
        self._batches: deque[Message] = deque()
        self._notices: deque[Message] = deque(maxlen=_MAX_NOTICES)
        self._in_flight: Message | None = None

    def add_samples(self, device: str, samples: Sequence[Sample], replay: bool) -> None:
        self._seq[device] += 1
        batch = {"boot_id": self._boot_id, "seq": self._seq[device], "replay": replay, "samples": samples}
        self._batches.append(Message(f"telemetry/{device}", payloads.encode_samples(batch), len(samples)))
        self.produced += len(samples)
        self.pending += len(samples)
        while self.pending > MAX_SAMPLES and self._batches:
            lost = self._batches.popleft().samples
            self.pending, self.dropped = self.pending - lost, self.dropped + lost
        self.ready.set()

    def add_notice(self, topic: str, payload: Mapping[str, Any]) -> None:
        """Queue an event or a reply, ahead of telemetry."""
        self.notices_dropped += len(self._notices) == _MAX_NOTICES
        self._notices.append(Message(topic, payloads.encode(payload)))
        self.ready.set()

    def next(self) -> Message | None:
        """Return the next message to send. It stays the same until `settled` is called."""
        if not self._in_flight and (queue := self._notices or self._batches):
            self._in_flight = queue.popleft()
        return self._in_flight

    def settled(self, message: Message, accepted: bool) -> None:
        self._in_flight = None
        self.pending -= message.samples
        if accepted:
            self.sent += message.samples
        else:
            self.dropped += message.samples
            self.notices_dropped += not message.samples
