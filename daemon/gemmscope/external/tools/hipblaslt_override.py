"""The file that HIPBLASLT_TUNING_OVERRIDE_FILE names, and why the library would ignore it.

ROCm 6.4 reads rows of 37 fields by position. From 7.0, it reads each row by the header on the line before it. The two
also differ in their names of types.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gemmscope.external.records import FileContents, Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Tally

FORMAT = "hipblaslt-override"
_VERSION = "Git Version: "
_COLUMNS = (
    *("transA", "transB", "grouped_gemm", "batch_count", "m", "n", "k", "alpha", "lda", "stride_a", "beta", "ldb"),
    *("stride_b", "ldc", "stride_c", "ldd", "stride_d", "a_type", "b_type", "c_type", "d_type", "compute_type"),
    *("scaleA", "scaleB", "scaleC", "scaleD", "amaxD", "activation_type", "bias_vector", "bias_type"),
    *("rotating_buffer", "hipblaslt-Gflops", "hipblaslt-GB/s", "us", "solution_index", "gcnArchName", "CUs"),
)
_NEEDED = (*_COLUMNS[:2], *_COLUMNS[3:7], *fields.TYPES, "solution_index")
# Signs that a file is not an override file. In tuning mode the bench prints the same columns among its other output,
# and other programs print Git versions too.
_OTHER_OUTPUT = re.compile(r"Winner:|hipBLASLt version:|\]:?transA|rocblas[-_]|hipblaslt-bench -|function:")
_OLD, _NEW = "6.4", "7"
_TYPES = {
    _OLD: re.compile(r"(b?f(8|16)|f32|f64|i8|i32)_r|[hsdi]|i8"),
    _NEW: re.compile(r"(b?f(4|6|8|16)|f32|f64|i8|i32|b?f8_fnuz)_r|f(32|64)_c|[hsdicz]|i8"),
}
_NEW_COMPUTE = re.compile(r"(x?f32|f64|i32|f32_b?f16)_r|[sxdi]")  # ROCm 7 reads any other name as f32_r
_FAST_FP32 = re.compile(r"\b(xf32|f32_b?f16)_r")  # ROCm 6.4 calls all of these f32_r
_FP8 = re.compile(r"\b(b?f8)(?:_fnuz)?_r")
_HAS_FNUZ = "gfx94"


class _Row(NamedTuple):
    line: int
    record: Record
    faults: dict[str, str]  # why each release ignores the row
    may_lack_fnuz: bool = False

    @property
    def meaning(self) -> tuple[object, ...]:
        """A key that is equal for rows that spell the same pin for different releases."""
        x = self.record
        return x.problem._replace(dtype=None), _old_spelling(x.types or ""), x.solution


def _old_spelling(row: str) -> str:
    return _FAST_FP32.sub("f32_r", _FP8.sub(r"\1_r", row))


def _spellings(row: str) -> Iterator[str]:
    """Yield the lines that make every release read this row."""
    # The log calls both kinds of fp8 f8_r, as ROCm 6.4 does. ROCm 7 reads that as the OCP kind, and a GPU has only one
    # kind, so write both.
    for spelt in dict.fromkeys((_FP8.sub(r"\1_r", row), _FP8.sub(r"\1_fnuz_r", row))):
        yield from (",".join(_COLUMNS), spelt)
    if _FAST_FP32.search(row):
        yield _old_spelling(row)  # without a header, since ROCm 7 would read it as a pin for plain fp32


def text(revision: str, pins: Sequence[Record]) -> str:
    """Return the file, to be saved as ASCII with bare line feeds."""
    lines = [f"{_VERSION}{revision}"]
    for pin in pins:
        row = fields.pin_cells(pin) | {"activation_type": "none", "us": f"{pin.time_us or 0:g}"}
        row |= {"ldd": row["ldc"], "d_type": row["c_type"], "bias_type": row["c_type"]}
        lines += _spellings(",".join(str(row.get(name, 0)) for name in _COLUMNS))
    return "".join(f"{line}\n" for line in lines)


def recognises(head: Sequence[str]) -> bool:
    if any(map(_OTHER_OUTPUT.search, head)):
        return False
    headers = [line for line in head if "transA" in line and "a_type" in line]
    rows = [line for line in head if fields.ROW.search(line)]
    if any(_VERSION.strip() in line for line in head):
        return bool(headers or rows) or len(head) == 1
    if headers:
        return any(re.search(", ?sou?lution_index", line) for line in headers)
    return any(line.count(",") == len(_COLUMNS) - 1 for line in rows) and not any("transA" in line for line in head)


def _in_order(header: Sequence[str]) -> bool:
    rest = iter(header)
    return all(name in rest for name in _NEEDED)


def _is_misread(name: str, named: Mapping[str, str], release: str) -> bool:
    if release == _OLD:
        return name != "b_type" and not _TYPES[_OLD].fullmatch(named[name])
    if name != "compute_type":
        return not _TYPES[_NEW].fullmatch(named[name])
    needs_another = _FAST_FP32.search(named[name].replace("c_", "")) or named.get("a_type") in ("f64_r", "i8_r")
    return bool(needs_another) and not _NEW_COMPUTE.fullmatch(named[name])


def _value_faults(named: Mapping[str, str], release: str) -> Iterator[str]:
    if (index := fields.integer(named.get("solution_index"))) is not None and index <= 0:
        yield f"its index is {index}, and only indices above 0 count"
    for name in (name for name in fields.TYPES if name in named and _is_misread(name, named, release)):
        right = named[name].strip().removeprefix("c_")
        right = _old_spelling(right) if release == _OLD else right
        hint = f"; write {right}" if _TYPES[release].fullmatch(right) or _NEW_COMPUTE.fullmatch(right) else ""
        yield f"{name} is {named[name]!r}, which is not the library's name of a type{hint}"
    if release == _NEW and named.get("gcnArchName", "").startswith(_HAS_FNUZ) and _is_ocp(named):
        yield "it names the OCP kind of fp8, which this GPU lacks; write f8_fnuz_r or bf8_fnuz_r"


def _is_ocp(named: Mapping[str, str]) -> bool:
    return any(named.get(name) in ("f8_r", "bf8_r") for name in fields.TYPES)


def _layout_faults(cells: list[str], header: list[str], is_under_header: bool, prefix: str) -> dict[str, str]:
    faults = {}
    if len(cells) != len(_COLUMNS):
        faults[_OLD] = f"it has {len(cells)} fields, not {len(_COLUMNS)}"
    elif header and any(header[at : at + 1] != [name] for at, name in enumerate(_COLUMNS) if name in _NEEDED[:-1]):
        faults[_OLD] = "its fields are not in the positions that this release reads"
    elif fields.integer(cells[_COLUMNS.index("solution_index")]) is None:
        faults[_OLD] = "field 35 is not an index"
    if not is_under_header:
        faults[_NEW] = "the line before it is not a header, and each row needs its own"
    elif not _in_order(header):
        faults[_NEW] = f"its header does not hold {','.join(_NEEDED)}, in this order and without spaces"
    if fields.has_padded_n(prefix, cells):
        faults = dict.fromkeys(_TYPES, fields.N_TAKEN_FOR_T)
    return faults


def _row(number: int, line: str, header: list[str], is_under_header: bool) -> _Row | None:
    start = match.start() if (match := fields.ROW.search(line)) else 0
    cells = line[start:].split(",")
    names = [name.strip().replace("soulution", "solution") for name in header] or list(_COLUMNS)
    named = dict(zip(names, map(str.strip, cells), strict=False))
    solution = fields.index(named.get("solution_index"))
    record = fields.gemm("hipblaslt", named, solution=solution, time_us=fields.number(named.get("us")) or None)
    if not record or (not header and len(cells) != len(_COLUMNS)):
        return None
    faults = _layout_faults(cells, header, is_under_header, line[:start].strip())
    for release in _TYPES:
        causes = _value_faults(dict(zip(names, cells, strict=False)), release) if solution else ["it has no index"]
        if cause := "; ".join(causes):
            faults[release] = cause
    record = replace(record, details={"ignored": len(faults) == len(_TYPES)})
    return _Row(number, record, faults, _is_ocp(named) and not named.get("gcnArchName", "").startswith("gfx"))


def _note_faults(tally: Tally, rows: Sequence[_Row]) -> None:
    """Note why a release skips a row, unless another row gives that release the same pin."""
    read_by = {(release, row.meaning) for row in rows for release in _TYPES if release not in row.faults}
    with_fnuz = {row.meaning for row in rows if "fnuz" in (row.record.types or "")}
    for row in rows:
        faults = {release: cause for release, cause in row.faults.items() if (release, row.meaning) not in read_by}
        if len(faults) == len(_TYPES) and len(set(faults.values())) == 1:
            tally.note_ignored(f"Line {row.line} is ignored: {faults[_NEW]}.")
            continue
        for release, cause in faults.items():
            tally.note_ignored(f"Line {row.line} is ignored by ROCm {release}: {cause}.")
        if row.may_lack_fnuz and row.meaning not in with_fnuz:
            tally.note_ignored(f"Line {row.line} is ignored by ROCm 7 on an MI300, whose fp8 it calls f8_fnuz_r.")


def _version_fault(line: str, number: int) -> str | None:
    revision = line.partition(_VERSION)[2]
    if number > 1:
        return f"the version is on line {number}, and must be first"
    if _VERSION not in line or revision != revision.strip():
        return f"its first line needs one space after '{_VERSION.strip()}', and none after the revision"
    return None


def read(lines: Iterable[str]) -> FileContents:
    tally = Tally()
    tally.formats[FORMAT] = None
    header: list[str] = []
    rows: list[_Row] = []
    header_line, has_version = -1, False
    fault: str | None = f"its first line must be '{_VERSION}' and the library's revision"
    for number, line in enumerate(lines, 1):
        tally.loaded_as_is(line)
        if _VERSION.strip() in line and not has_version:
            has_version, fault = True, _version_fault(line, number)
            tally.fact("hipblaslt_revision", line.partition(_VERSION.strip())[2].strip())
        elif "transA" in line:
            header, header_line = line[line.index("transA") :].split(","), number
        elif not fields.ROW.search(line):
            continue
        elif not (row := _row(number, line, header, header_line == number - 1)):
            tally.note_ignored(
                f"Line {number} is ignored: it has neither a header that names its sizes, nor 37 fields."
            )
        elif tally.result(row.record):
            rows.append(row)
    _note_faults(tally, rows)
    contents = tally.contents()
    if fault:
        contents.ignore_all(fault)
    return contents
