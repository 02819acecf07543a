"""Tables of runs, kernels and samples."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import Any

from gemmscope.analysis.explain.words import counted
from gemmscope.analysis.kernel_names import short_name
from gemmscope.model.recording import HostSample, Sample
from gemmscope.report.text import WIDTH, fixed, number, paragraph, table


def runs(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = []
    for x in entries:
        started = f"{datetime.fromtimestamp(x['started_ns'] / 1e9):%Y-%m-%d %H:%M}"
        rows.append((x["run_id"], started, x["status"], "fleet" if "jobs" in x else str(x["trials"]), x["name"]))
    return table(("run", "started", "status", "trials", "name"), rows, (0, 1, 2, 4)) or ["There are no runs yet."]


def kernels(entries: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for problem in dict.fromkeys(entry["problem"] for entry in entries):
        yield f"{problem}, each timed for 10 ms on normal data"
        for entry in (entry for entry in entries if entry["problem"] == problem):
            same = " (the default)" if entry["is_default"] and entry["id"] != "default" else ""
            cycles = f", {number(entry['cycles'] / 1e3)} kcycles" if entry["cycles"] else ""
            failed = "" if entry["correct"] else ", FAILED its check"
            time, error = number(entry["time_us"]), fixed(entry["error"], ".0e")
            yield f"{entry['id']}{same}: {time} µs{cycles}, error {error}{failed}"
            name, solution = entry["kernel"] or "", entry["solution"] or ""
            yield from paragraph(short_name(name, entry["split_k"]) if len(name) > WIDTH - 4 else name, "    ")
            if solution != entry["id"]:
                yield from paragraph(f"solution {solution}" if solution.isdigit() else solution, "    ")


def sensor_ranges(title: str, samples: Sequence[Sample | HostSample], names: Sequence[str]) -> Iterator[str]:
    """Yield the range of each of these fields, and how often each limiter was active."""
    rows = [
        (name, *(f"{value:.5g}" for value in (min(known), fmean(known), max(known))))
        for name in names
        if (known := [value for sample in samples if (value := getattr(sample, name)) is not None])
    ]
    yield from paragraph(f"{title}: {counted(len(samples), 'sample')}")
    yield from (f"  {line}" for line in table(("", "min", "mean", "max"), rows))
    stated = [x.limiters for x in samples if isinstance(x, Sample) and x.limiters is not None]
    counts = sorted(Counter(name for limiters in stated for name in limiters).items())
    shares = ", ".join(f"{name} {count / len(stated):.0%}" for name, count in counts) or "none"
    if samples and isinstance(samples[0], Sample):
        yield f"  limiters: {shares if stated else 'unknown'}"


def samples(titles: Mapping[str, str], gpu: Sequence[Sample], host: Sequence[HostSample]) -> Iterator[str]:
    names = ("core_mhz", "core_min_mhz", "mem_mhz", "power_w", "power_limit_w", "temp_c", "other_processes")
    for address, title in titles.items():
        yield from (*sensor_ranges(title, [sample for sample in gpu if sample.device == address], names), "")
    yield from sensor_ranges("host", host, ("cpu_share", "cpu_mhz", "cpu_temp_c", "memory_share"))
