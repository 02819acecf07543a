"""Other tools' files for the terminal: for each, the answer first and a table after it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from gemmscope.analysis.explain.words import counted
from gemmscope.analysis.kernel_names import purpose, short_name
from gemmscope.external import traces
from gemmscope.external.inspection import (
    Inspected,
    Subject,
    fastest,
    is_candidate,
    is_sound,
    subject,
    usable,
)
from gemmscope.external.records import FileContents, Record
from gemmscope.external.tool_files import LOADED_BY_LIBRARIES
from gemmscope.external.tools import hipblaslt_override, rocblas_override
from gemmscope.model.recording import group_by
from gemmscope.report import file_differences
from gemmscope.report.cutting import ROW_LIMIT, more, short_names
from gemmscope.report.listings import sensor_ranges
from gemmscope.report.text import WIDTH, fixed, number, paragraph, printable, table

_PROBLEM_LIMIT = 5
_HOW_TO_NAME = {
    "hipblaslt": "from ROCm 6.4, HIPBLASLT_LOG_MASK=32 does",
    "rocblas": "ROCBLAS_LAYER=2 TENSILE_DB=0x8000 does, with both streams saved by 2>&1",
    "cublas": "CUBLASLT_LOG_MASK=2 does, for the calls that go through cuBLASLt",
    "miopen": "add MIOPEN_LOG_LEVEL=5",
}
_HOW_TO_PLACE = "with ROCBLAS_LAYER=2 and 2>&1, each kernel's name follows its call"
_WHEN_IGNORED = {
    hipblaslt_override.FORMAT: " It gives no warning; HIPBLASLT_LOG_MASK=41 shows what it used.",
    rocblas_override.FORMAT: " It warns only if no row is left, or if an index is unknown to it.",
}
_FIGURES = ("µs", "TFLOP/s", "MHz", "check", "error")
_SENSORS = ("core_mhz", "mem_mhz", "power_w", "power_avg_w", "power_limit_w", "temp_c", "busy_share")
_NARROWEST = 24


def _named_table(header: Sequence[str], rows: Sequence[Sequence[str]], names: Sequence[str], total: int) -> list[str]:
    """Return a table with the names, which may be far wider than a terminal, as its last column."""
    text_columns = [at for at, name in enumerate(header) if name in ("problem", "check", "library", header[-1])]
    used = max(map(len, table(header[:-1], rows, text_columns)), default=0)
    short = short_names(names[: len(rows)], max(_NARROWEST, WIDTH - used - 2))
    lines = table(header, [(*row, name) for row, name in zip(rows, short, strict=True)], text_columns)
    return [*lines, *more(total, len(rows))]


def _name(record: Record) -> str:
    return record.solution or record.kernel or "-"


def _label(record: Record) -> str:
    """Return the problem, or what little is known of it."""
    direction = record.details.get("direction")
    return subject(record).label or (f"{direction} convolution" if direction else "")


def _tflops(record: Record) -> float | None:
    flop, time_us = record.problem.flop, record.time_us or 0
    return flop / time_us / 1e6 if flop and time_us > 0 else record.details.get("tflops")


def _figures(record: Record) -> tuple[str, ...]:
    check = {True: "passed", False: "FAILED", None: "-"}[record.correct]
    return (
        *(number(record.time_us), number(_tflops(record)), fixed(record.details.get("core_mhz"), ".0f")),
        *("IMPOSSIBLE" if record.details.get("impossible") else check, fixed(record.error, ".1e")),
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], records: Sequence[Record]) -> list[str]:
    shown = list(islice(rows, ROW_LIMIT))
    return ["", *_named_table(header, shown, list(map(_name, records)), len(records)), ""]


def _check(record: Record) -> str:
    if record.correct:
        return "It passed its check."
    if record.error is not None:
        each = " a matrix" if (record.batch or 1) > 1 else ""
        return f"Its norm error is {record.error:.2g}{each}, on which the tool gives no verdict."
    return "No check of its result is shown."


def _verdict(records: Sequence[Record], best: Record | None) -> Iterator[str]:
    """Yield the sentences on one problem's candidates."""
    sound = set(map(id, usable(records)))
    if best:
        rate = f", {number(_tflops(best))} TFLOP/s" if _tflops(best) else ""
        lead = "Fastest usable" if len(sound) < len(records) else f"Fastest of {len(sound)}" if records[1:] else "Time"
        at = f" ({file_differences.clocks(best)})" if file_differences.clocks(best) else ""
        yield f"{lead}: {number(best.time_us)} µs{rate}{at}. {_check(best)}"
    else:
        yield "No result can be trusted."
    if failed := [record for record in records if record.correct is False]:
        yield f"{len(failed)} of {len(records)} failed the check."
    if unchecked := [record.time_us or 0 for record in records if is_sound(record) and id(record) not in sound]:
        yield f"{len(unchecked)} more, from {number(min(unchecked))} µs, may be wrong too: the output shows no check."
    for record in (record for record in failed if record.details.get("best")):
        pick = "Best Perf" if record.library == "ck" else "Winner"
        yield f'The tool\'s own "{pick}", at {number(record.time_us)} µs, is one that FAILED.'
    if impossible := [record for record in records if record.details.get("impossible")]:
        rate = f" ({number(_tflops(impossible[0]))} TFLOP/s)" if _tflops(impossible[0]) else ""
        yield f"An impossible rate{rate}: the GPU cannot have done this work in this time."


def _candidates(records: Sequence[Record]) -> Iterator[str]:
    best = fastest(records)
    yield from paragraph(
        f"{_label(records[0]) or 'Sizes not given'}. {' '.join(_verdict(records, best))}", hanging="  "
    )
    if best:
        yield from paragraph(f"solution {best.solution}" if best.solution else "", "  ", "    ")
        if best.kernel and best.kernel not in (best.solution or ""):
            yield from paragraph(f"kernel {best.kernel}", "  ", "    ")
    if len(records) > 1:
        ordered = sorted(records, key=lambda record: record.time_us or 0)
        # Failures must not crowd out the kernels that can be used.
        sound = set(map(id, usable(records)))
        unsound = [record for record in ordered if id(record) not in sound]
        hidden = set(map(id, unsound[ROW_LIMIT // 2 :])) if len(ordered) > ROW_LIMIT and best else set()
        shown = [record for record in ordered if id(record) not in hidden][:ROW_LIMIT]
        rows = [(*_figures(x), fixed(x.details.get("split_k"), "d")) for x in shown]
        names = [x.kernel or "-" if x.library == "ck" else _name(x) for x in shown]
        yield ""
        yield from _named_table((*_FIGURES, "split-K", "solution"), rows, names, len(ordered))


def _results(groups: dict[Subject, list[Record]]) -> Iterator[str]:
    if len(groups) <= _PROBLEM_LIMIT and all(_comparable(topic, records) for topic, records in groups.items()):
        for records in groups.values():
            yield from (*_candidates(records), "")
        return
    every = [record for records in groups.values() for record in records]
    shown = [
        record
        for topic, records in groups.items()
        for record in ([fastest(records) or min(records, key=is_sound)] if _comparable(topic, records) else records)
    ]
    said = f"{counted(len(every), 'timed result')}."
    if len(shown) < len(every):
        said += " The table has the fastest usable result of each problem."
    if unsound := sum(not is_sound(x) for x in every):
        said += f" Failed or impossible: {unsound}."
    if any(x.details.get("best") and x.correct is False for x in every):
        said += " The tool's own best is one that FAILED."
    rows = ((_label(x) or "-", *_figures(x)) for x in shown)
    yield from paragraph(said) + _table(("problem", *_FIGURES, "solution"), rows, shown)


def _comparable(topic: Subject, records: Sequence[Record]) -> bool:
    # Without a name or a problem to go by, two results may be of different things.
    if len(records) == 1 or any(record.details.get("best") for record in records):
        return True
    return all(x.solution or x.kernel for x in records) and bool(topic.label or records[0].library == "ck")


def _how_to_name(library: str | None, ran: Sequence[Record], has_loose_kernels: bool) -> str | None:
    # Where some are named, the switches were on: rocBLAS runs a few problems without Tensile.
    if library == "rocblas" and any(x.library == library and x.kernel for x in ran):
        return None
    return _HOW_TO_PLACE if library == "rocblas" and has_loose_kernels else _HOW_TO_NAME.get(library or "")


def _calls(records: Sequence[Record], has_loose_kernels: bool) -> Iterator[str]:
    ran = [record for record in records if not record.fallback]
    groups = group_by(subject, ran)
    for record in [record for record in records if record.fallback][:ROW_LIMIT]:
        where = f" for {record.details.get('db_key', record.key)}" if record.key else ""
        yield from paragraph(f"MIOpen rejected its tuned config of {record.solution}{where}, and fell back.")
        yield ""
    if not ran:
        return
    said = f"{counted(sum(record.calls or 1 for record in ran), 'call')} on {counted(len(groups), 'problem')}."
    if varied := sum(len({(x.library, _name(x)) for x in xs}) > len({x.library for x in xs}) for xs in groups.values()):
        said += f" More than one solution ran on {varied}."
    if unnamed := [record for record in ran if _name(record) == "-"]:
        hint = _how_to_name(unnamed[0].library, ran, has_loose_kernels)
        said += f" For {len(unnamed):,}, the log does not say what ran{f'; {hint}' if hint else ''}."
    ordered = sorted(ran, key=lambda record: -(record.problem.flop or 1) * (record.calls or 1))
    rows = ((x.details.get("db_key") or subject(x).label or "-", fixed(x.calls, "d")) for x in ordered)
    yield from paragraph(said) + _table(("problem", "calls", "solution"), rows, ordered)


def _pins(contents: FileContents) -> Iterator[str]:
    records, said = contents.records, f"{counted(len(contents.records), 'row')}."
    if contents.ignored == "all":
        said += " The library would ignore this file."
    elif not records:
        said += " The library would find nothing in it: a row needs bare commas between its fields."
    elif contents.ignored:
        said += f" The library may ignore some of this file.{_WHEN_IGNORED.get(contents.format, '')}"
    else:
        said += " No formatting error was found. It works only for the library build that it was made with."
    yield from paragraph(said)
    yield from (line for note in contents.notes[:ROW_LIMIT] for line in paragraph(note, "  ", "    "))
    rows = ((subject(x).label, number(x.time_us), x.library or "-") for x in records)
    yield from _table(("problem", "µs", "library", "solution"), rows, records)


def _kernel_names(records: Sequence[Record]) -> list[str]:
    """Return the kernels' names. A long one is shortened, unless two GEMM kernels would then look the same."""
    whole = [record.kernel or "-" for record in records]
    alike = Counter(short_name(x) for x in set(whole) if purpose(x) == "gemm")
    return [x if len(x) <= _NARROWEST or alike[short_name(x)] > 1 else short_name(x) for x in whole]


def _inputs(record: Record) -> str:
    shapes = subject(record).label or record.details.get("shapes")
    return " ".join(filter(None, (record.details.get("operator"), shapes)))


def _profile(records: Sequence[Record]) -> Iterator[str]:
    ordered = sorted(records, key=lambda record: (-record.details.get("total_us", 0), -(record.calls or 0)))
    shown, total_us = ordered[:ROW_LIMIT], sum(record.details.get("total_us", 0) for record in records)
    said = f"{counted(len({record.kernel for record in records}), 'kernel')}."
    if total_us:
        by_kernel = Counter[str]()
        for record in records:
            by_kernel[record.kernel or "-"] += record.details.get("total_us", 0)
        ((kernel, time_us),) = by_kernel.most_common(1)
        said += f" {time_us / total_us:.0%} of their {number(total_us)} µs went to {short_name(kernel)}"
    counters = list(dict.fromkeys(name for record in records for name in record.details.get("counters", ())))[:3]
    rows = [
        (
            *(fixed(x.calls, "d"), number(x.time_us), number(x.details.get("total_us"))),
            number(x.details.get("tflops")),
            *(fixed(x.details.get("counters", {}).get(name), ".6g") for name in counters),
        )
        for x in shown
    ]
    is_mean = any("mean_us" in x.details and "median_us" not in x.details for x in shown)
    header = ("calls", "mean µs" if is_mean else "median µs", "total µs", "TFLOP/s", *counters, "kernel")
    titles, *lines = _named_table(header, rows, _kernel_names(shown), len(rows))
    indent = " " * (titles.rfind("kernel") + 2)
    yield from (*paragraph(said), "", titles)
    for line, inputs in zip(lines, map(_inputs, shown), strict=True):
        yield line
        yield from paragraph(short_names([inputs], max(_NARROWEST, WIDTH - len(indent)))[0], indent)
    yield from (*more(len(ordered), len(shown)), "")


def _records(contents: FileContents) -> Iterator[str]:
    if candidates := [record for record in contents.records if is_candidate(record, contents)]:
        yield from _results(group_by(subject, candidates))
    rest = [record for record in contents.records if not is_candidate(record, contents)]
    kernels = [record for record in rest if record.calls is not None and not record.library]
    if calls := [record for record in rest if record.calls is not None and record.library]:
        yield from _calls(calls, bool(kernels))
    if kernels:
        yield from _profile(kernels)
    if untimed := [record for record in rest if record.calls is None]:
        yield f"{counted(len(untimed), 'record')} without a time or a count."
        yield from _table(("problem", "solution"), ((subject(x).label or "-",) for x in untimed), untimed)


def render(name: str, contents: FileContents) -> Iterator[str]:
    devices = group_by(lambda sample: sample.device, contents.samples)
    yield printable(f"{name}: {contents.format}")
    is_loaded = contents.format in LOADED_BY_LIBRARIES
    yield from _pins(contents) if is_loaded else _records(contents)
    for device, samples in devices.items():
        title = " ".join(filter(None, (device or "GPU", contents.facts.get(device or ""))))
        yield from (*sensor_ranges(title, samples, _SENSORS), "")
    if not (contents.records or devices or is_loaded):
        yield from ("No result, call or sample was found in it.", "")
    facts = ", ".join(f"{key} {value or '(empty)'}" for key, value in contents.facts.items() if key not in devices)
    notes = [] if is_loaded else [x for note in contents.notes[:ROW_LIMIT] for x in paragraph(note, "Note: ", "  ")]
    if facts or notes:
        yield from (*paragraph(facts, "It states: ", "  "), *notes, "")


def lines(result: Inspected, lead: Sequence[str]) -> Iterator[str]:
    """Yield the leading sentences, how the files differ, and what each holds."""
    every = [*paragraph(" ".join(lead)), ""] if lead else []
    if sum(bool(contents.records) for contents in result.files) > 1:
        are_traces = all(contents.format in traces.FORMATS for contents in result.files)
        every += file_differences.lines(result.names, result.comparison, are_traces)
    for name, contents in zip(result.names, result.files, strict=True):
        every += render(name, contents)
    yield from every[:-1]
