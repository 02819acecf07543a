"""Telemetry logs as `import` needs them: by GPU, and with when each was busy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from gemmscope.analysis.measure.busy import busy_window
from gemmscope.external import monitors
from gemmscope.external.monitors.log import RATINGS
from gemmscope.external.timestamps import SECOND_NS
from gemmscope.model.errors import InputError, Warn
from gemmscope.model.recording import Sample, between, group_by, pci_address

_LOOK_NS = 2 * SECOND_NS  # the shortest span in which a log at 1 Hz can show work


@dataclass
class LoggedGpu:
    device: str | None
    name: str | None
    samples: list[Sample]  # in order of time

    @property
    def label(self) -> str:
        return self.device or "the GPU"

    @property
    def span(self) -> tuple[int, int]:
        return self.samples[0].t_ns, self.samples[-1].t_ns

    def between(self, from_ns: int, to_ns: int) -> list[Sample]:
        return between(self.samples, from_ns, to_ns)

    def around(self, from_ns: int, to_ns: int) -> list[Sample]:
        slack_ns = max(0, _LOOK_NS - (to_ns - from_ns)) // 2
        return self.between(from_ns - slack_ns, to_ns + slack_ns)

    @cached_property
    def window(self) -> tuple[int, int] | None:
        return busy_window(self.samples, *self.span)

    @cached_property
    def has_utilization(self) -> bool:
        return any(sample.busy_share is not None for sample in self.samples)

    def worked(self, from_ns: int, to_ns: int) -> bool:
        if not (near := self.around(from_ns, to_ns)):
            return False
        if len(near) == 1 and self.has_utilization:  # the log is too sparse to find a busy window
            return bool(near[0].busy_share)
        if busy_window(near, near[0].t_ns, near[-1].t_ns):
            return True
        # Without utilization, work shows only as power above idle, and a run or a whole log may have no idle time.
        return not self.has_utilization and (not self.window or (from_ns < self.window[1] and self.window[0] < to_ns))

    def moved(self, by_ns: int = 0, device: str | None = None) -> "LoggedGpu":
        device = device or self.device
        return LoggedGpu(device, self.name, [replace(x, t_ns=x.t_ns + by_ns, device=device) for x in self.samples])


@dataclass(frozen=True)
class MonitorLog:
    path: Path
    format: str
    gpus: list[LoggedGpu]
    dated: bool
    wall_clock: bool  # whether its times have no time zone
    whole_seconds: bool
    notes: list[str]
    facts: dict[str, str] = field(default_factory=dict)


def read(path: Path, warn: Warn, zone: str | None) -> MonitorLog:
    log = monitors.read(path, warn, zone)
    if not log.samples:
        raise InputError(f"{path}: has a header, but no readings")
    if "times" in log.facts:  # the times are assumed, so the energy would imply a false power
        log.samples = [replace(sample, energy_j=None) for sample in log.samples]
    by_device = group_by(attrgetter("device"), sorted(log.samples, key=attrgetter("t_ns")))
    gpus = [LoggedGpu(device, log.facts.get(device or "gpu"), samples) for device, samples in by_device.items()]
    if not any(sample.core_mhz for sample in log.samples):
        log.notes.append(f"{path.name} has no core clock, so it cannot show power management.")
    dated, whole_seconds = "times" not in log.facts, not any(x.t_ns % SECOND_NS for x in log.samples)
    return MonitorLog(path, log.format, gpus, dated, "timezone" in log.facts, whole_seconds, log.notes, log.facts)


def ratings(logs: Sequence[MonitorLog], device: str | None, name: str | None) -> dict[str, float | str]:
    """Return the card's ratings on which all logs agree, since two machines may use one label for different cards."""
    every = [(log, gpu) for log in logs for gpu in log.gpus]
    own = [x for x in every if x[1].device == device] or [x for x in every if x[1].name == name]
    stated = {key: {log.facts.get(f"{gpu.device or 'gpu'} {key}") for log, gpu in own} for key in RATINGS}
    agreed = {key: text for key, texts in stated.items() if len(texts) == 1 and (text := texts.pop())}
    return {key: text if key == "partition" else float(text) for key, text in agreed.items()}


def labels(gpus: Iterable[LoggedGpu]) -> str:
    return ", ".join(gpu.label for gpu in gpus)


def named(text: str, gpus: Sequence[LoggedGpu]) -> LoggedGpu | None:
    """Return the GPU by its label, its index in the log, or its PCI address in any of the usual lengths."""
    wanted = pci_address(text.strip()) or text.strip().lower()
    return next((gpu for gpu in gpus if gpu.device in (wanted, f"gpu{wanted}", f"card{wanted}")), None)


def asked_for(text: str, gpus: Sequence[LoggedGpu]) -> LoggedGpu:
    if not (gpu := named(text, gpus)):
        raise InputError(f"--device: there is no {text!r} in the log, which has {labels(gpus)}")
    return gpu


def overlap(one: tuple[int, int], other: tuple[int, int]) -> bool:
    return max(one[0], other[0]) < min(one[1], other[1])
