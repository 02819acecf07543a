"""Tables of runs, kernels and samples."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import Any

from gemmscope.model.recording import HostSample, Sample
from gemmscope.report.text import fixed, number, paragraph, table


def runs(entries: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [
        (
            x["run_id"],
            f"{datetime.fromtimestamp(x['started_ns'] / 1e9):%Y-%m-%d %H:%M}",
            x["status"],
            "fleet" if "jobs" in x else str(x["trials"]),
            x["name"],
        )
        for x in entries
    ]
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
            yield from (line for key in ("kernel", "solution") for line in paragraph(entry[key] or "", "    "))


def _ranges(title: str, records: Sequence[Sample | HostSample], names: Sequence[str]) -> list[str]:
    rows = []
    for name in names:
        if known := [value for record in records if (value := getattr(record, name)) is not None]:
            rows.append((name, *(f"{value:.5g}" for value in (min(known), fmean(known), max(known)))))
    return [
        *paragraph(f"{title}: {len(records)} samples"),
        *(f"  {x}" for x in table(("", "min", "mean", "max"), rows)),
    ]


def samples(titles: Mapping[str, str], gpu: Sequence[Sample], host: Sequence[HostSample]) -> Iterator[str]:
    names = ("core_mhz", "core_min_mhz", "mem_mhz", "power_w", "power_limit_w", "temp_c", "other_processes")
    for address, title in titles.items():
        own = [sample for sample in gpu if sample.device == address]
        yield from _ranges(title, own, names)
        known = [sample.limiters for sample in own if sample.limiters is not None]
        active = ", ".join(sorted({name for limiters in known for name in limiters})) or "none"
        yield from (f"  limiters: {active if known else 'unknown'}", "")
    yield from _ranges("host", host, ("cpu_share", "cpu_mhz", "cpu_temp_c", "memory_share"))
