"""Makes a recording of traces: a trial for each GPU of each file, with the telemetry that covers it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gemmscope.external.importing.gpu_logs import LoggedGpu, labels, named, overlap
from gemmscope.external.timestamps import SECOND_NS
from gemmscope.formats.text import legible
from gemmscope.model.errors import InputError
from gemmscope.model.kernel_times import KernelTimes
from gemmscope.model.recording import Batches, Recording, Trial, group_by
from gemmscope.model.run_meta import RunMeta
from gemmscope.model.timing import TRACE
from gemmscope.model.trace import Trace

AROUND_NS = 2 * SECOND_NS  # how much telemetry is kept before and after a trace
_UNIX_FROM_NS = 10**18  # the year 2001; a smaller time counts from a boot


def _label(trace: Trace, device: int, ranks: bool) -> str:
    own = trace.gpus[device].pci_address or f"gpu{device}"
    return f"{own} of rank {trace.rank}" if ranks else own


def _trials(arm: str, traces: Sequence[Trace]) -> Iterator[tuple[Trial, KernelTimes]]:
    ranks = len({trace.rank for trace in traces} - {None}) > 1
    for trace in traces:
        if not len(trace):
            raise InputError(
                f"{trace.path}: a summary table has no steps and no idle time; `gemmscope inspect` reads and compares"
                " such tables"
            )
        for device, gpu in trace.gpus.items():
            times = KernelTimes.of(trace, device)
            span = int(times.start_ns[0]), int(times.end_ns.max())
            yield Trial("", arm, *span, _label(trace, device, ranks), gpu.name, timing=TRACE), times


def recording_of(arm: str, traces: Sequence[Trace]) -> Recording:
    recording = Recording()
    for trial, times in _trials(arm, traces):
        if times not in recording.kernel_times.values():  # skip a duplicate, such as a file beside its .gz
            number = str(len(recording.trials))
            recording.trials.append(replace(trial, trial=number))
            recording.batches[number] = Batches([(trial.start_ns, max(1, trial.end_ns - trial.start_ns), *[None] * 4)])
            recording.kernel_times[number] = times
    names = {trial.device: trial.device_name for trial in recording.trials}
    recording.meta = RunMeta().updated(
        run_id=arm,
        devices=[{"device": device, "name": name} for device, name in names.items()],
        workers=[{"versions": traces[0].versions}] if traces[0].versions else [],
        notes=[legible(f"{Path(trace.path).name}: {note}") for trace in traces for note in trace.notes],
    )
    return recording


def _logged_gpu(
    trial: Trial, together: Sequence[Trial], gpus: Sequence[LoggedGpu], asked: str | None
) -> LoggedGpu | str:
    """Return the log's GPU on which the trial ran, or why there is none. `together` are the concurrent trials."""
    span = trial.start_ns, trial.end_ns
    if not (near := [gpu for gpu in gpus if gpu.around(*span)]):
        return ""
    address = str(trial.device).partition(" ")[0]
    if asked or (":" in address and any(":" in gpu.label for gpu in near)):
        return named(asked or address, near) or f"it has no {asked or address}, only {labels(near)}"
    if not (busy := [gpu for gpu in near if gpu.worked(*span)]):
        return "it shows no GPU at work then"
    # A program numbers only its visible GPUs, but in the driver's order, so match the busy GPUs by order.
    own = sorted(dict.fromkeys(str(x.device) for x in together), key=lambda label: (len(label), label))
    if len(busy) != len(own):
        return f"the GPUs at work in it ({labels(busy)}) do not match the {len(own)} traced; name one with --device"
    return sorted(busy, key=lambda gpu: (len(gpu.label), gpu.label))[own.index(str(trial.device))]


def _when(from_ns: int, to_ns: int) -> str:
    first, last = (datetime.fromtimestamp(min(x // SECOND_NS, 2**37), UTC) for x in (from_ns, to_ns))
    return f"{first:%Y-%m-%d %H:%M:%S} to {last:%H:%M:%S} UTC"


def with_telemetry(
    recording: Recording, logs: Mapping[str, Sequence[LoggedGpu]], asked: str | None = None
) -> tuple[Recording, list[str]]:
    """Add each trace's readings from the first log that has them. Also return why the other traces have none."""
    samples, reasons, traced = [], [], [x for x in recording.trials if x.evidence.traced]
    for trial in traced:
        span = trial.start_ns, trial.end_ns
        together = [x for x in traced if x.arm == trial.arm and (x is trial or overlap(span, (x.start_ns, x.end_ns)))]
        found = {name: _logged_gpu(trial, together, gpus, asked) for name, gpus in logs.items()}
        if trial.start_ns < _UNIX_FROM_NS:
            reasons.append("its times count from an unknown moment, so no telemetry can be matched to it")
        elif gpu := next((x for x in found.values() if isinstance(x, LoggedGpu)), None):
            samples += [replace(x, device=trial.device) for x in gpu.between(span[0] - AROUND_NS, span[1] + AROUND_NS)]
        elif why := [f"{name} is not used, since {reason}" for name, reason in found.items() if reason]:
            reasons += why[:1]
        elif every := [gpu.span for gpus in logs.values() for gpu in gpus]:
            traces, logged = (
                _when(min(x)[0], max(y for _, y in x)) for x in ([(y.start_ns, y.end_ns) for y in traced], every)
            )
            reasons.append(f"it ran {traces}, and the log covers {logged}; check --timezone")
    kept = sorted(set(samples) | set(recording.samples), key=lambda x: (x.t_ns, str(x.device)))
    return replace(recording, samples=kept), list(dict.fromkeys(reasons))


def joined(recordings: Sequence[Recording], names: Sequence[str]) -> Recording:
    """Merge recordings that each hold one traced arm. The first is the baseline."""
    whole, spans = Recording(), [[(x.device, (x.start_ns, x.end_ns)) for x in own.trials] for own in recordings]
    # Readings are looked up by device and time, so rename the devices if two machines traced at the same time.
    clash = any(
        a == b and overlap(first, second)
        for at, own in enumerate(spans)
        for others in spans[:at]
        for a, first in own
        for b, second in others
    )
    devices = []
    for own, name in zip(recordings, names, strict=True):
        label = {x.device: f"{x.device} of arm {names.index(name) + 1}" if clash else x.device for x in own.trials}
        for trial in own.trials:
            number = str(len(whole.trials))
            whole.trials.append(replace(trial, trial=number, arm=name, device=label[trial.device]))
            whole.batches[number], whole.kernel_times[number] = own.batches[trial.trial], own.kernel_times[trial.trial]
        whole.samples += [replace(x, device=label.get(x.device, x.device)) for x in own.samples]
        devices += [x | {"device": label.get(x.get("device"))} for x in own.meta.to_json().get("devices", [])]
    whole.samples = sorted(set(whole.samples), key=lambda x: (x.t_ns, str(x.device)))
    workers = [
        x | {"setup": name}
        for own, name in zip(recordings, names, strict=True)
        for x in own.meta.to_json().get("workers", [])
    ]
    whole.meta = RunMeta().updated(
        run_id=" against ".join([*names[1:], names[0]][:2]),
        baseline=names[0],
        arms=list(names),
        devices=[own[0] for own in group_by(lambda x: (x["device"], x.get("name")), devices).values()],
        workers=workers,
        notes=list(dict.fromkeys(str(note) for own in recordings for note in own.meta.notes)),
    )
    return whole
