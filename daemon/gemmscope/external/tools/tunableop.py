"""The results file of PyTorch's TunableOp."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Reader
from gemmscope.formats.text import Unfinished

FORMAT = "tunableop"
_VALIDATOR = re.compile(r"Validator,(\w+),(.*)")
_ROW = re.compile(r"\b([A-Za-z]+TunableOp_(\w+)_[NT]{2}),([ntc])([ntc])_(\d+)_(\d+)_(\d+)(\w*)(,.*|\s*$)")
_RESAVED = re.compile(r"[\s\"]*(Validator|[A-Za-z]+TunableOp_\w+)[\s\"]*[,;\t][\s\"]*\w+[\s\"]*[,;\t]")
_BATCH = re.compile(r"_B_(\d+)")
_LEADING = re.compile(r"_ld_(\d+)_(\d+)_(\d+)")
_INDEXED = re.compile(r"Gemm_(Hipblaslt|Rocblas)_(?:[NTC]{2}_)?(-?\d+)")  # older releases name the transposes
_ELEMENTS = {"fp64": "double", "fp32": "float", "tf32": "tf32", "fp16": "Half", "bf16": "BFloat16"}
_DTYPES = {name: dtype for dtype, name in _ELEMENTS.items()}
_NEW_ROWS_SINCE = (2, 7)  # rows now name the leading dimensions, but not a hipBLASLt solution's transposes
_TF32_SINCE = (2, 8)


def _is_since(validators: Mapping[str, str], release: tuple[int, int]) -> bool:
    version = tuple(map(int, re.findall(r"\d+", validators.get("PT_VERSION", ""))[:2]))
    return not version or version >= release


def objection(validators: Mapping[str, str], dtype: str | None) -> str | None:
    """Return why we cannot write a row of that type for this PyTorch, or None if we can."""
    if dtype == "fp8":
        return "those depend on how a program scales its operands"
    if dtype == "tf32" and not _is_since(validators, _TF32_SINCE):
        return "PyTorch tells it from fp32 only from {}.{}".format(*_TF32_SINCE)
    return None


def _row(pin: Record, is_new: bool) -> str:
    if pin.dtype not in _ELEMENTS or not (pin.problem.flop and pin.trans_a and pin.trans_b and pin.solution):
        raise ValueError(f"{pin.problem.label}: a row needs sizes, transposes, a solution and a type above 8 bits")
    transposes, routine = pin.trans_a + pin.trans_b, "GemmStridedBatched" if (pin.batch or 1) > 1 else "Gemm"
    operator = pin.details.get("operator", f"{routine}TunableOp_{_ELEMENTS[pin.dtype]}_{transposes}")
    parameters = [transposes.lower(), pin.m, pin.n, pin.k]
    parameters += ["B", pin.batch] if "Batched" in operator else []
    parameters += ["ld", *fields.leading(pin)] if is_new else []
    layout = [transposes] if pin.library == "hipblaslt" and not is_new else []
    indexed = "_".join(("Gemm", (pin.library or "").title(), *layout, pin.solution))
    solution = indexed if fields.index(pin.solution) else pin.solution
    return f"{operator},{'_'.join(map(str, parameters))},{solution},{(pin.time_us or 0) / 1e3:g}"


def text(validators: Mapping[str, str], pins: Sequence[Record]) -> str:
    """Return the file. A pin is for a product without bias, unless its details name another `operator`."""
    lines = [f"Validator,{name},{value}" for name, value in validators.items()]
    lines += [_row(pin, _is_since(validators, _NEW_ROWS_SINCE)) for pin in pins]
    return "".join(f"{line}\n" for line in lines)


class TunableOp(Reader):
    def read(self, line: str) -> str | None:
        is_cut = isinstance(line, Unfinished)
        if "Validator," in line and (validator := _VALIDATOR.search(line)):
            self.tally.fact(validator[1], validator[2].strip().rstrip(","))
        elif "TunableOp_" in line and (row := _ROW.search(line)):
            if row[9] or not is_cut:  # otherwise even the sizes may be cut short
                self._read_row(row)
        elif ("Validator" in line or "TunableOp_" in line) and _RESAVED.match(line):
            self.tally.note_ignored(
                "A line is ignored unless commas alone separate its fields, without quotes or spaces."
            )
        elif not (is_cut and FORMAT in self.tally.formats):
            return None
        self.tally.loaded_as_is(line)
        return FORMAT

    def _read_row(self, row: re.Match[str]) -> None:
        operator, element, trans_a, trans_b, *sizes, more, rest = row.groups()
        name, time_ms, *_ = [*map(str.strip, rest.split(",")[1:]), "", ""]
        if not name:
            self.tally.note_ignored(
                "A row without a solution is ignored: it lists a problem that is still to be tuned."
            )
        batch, leading, indexed = _BATCH.search(more), _LEADING.search(more), _INDEXED.fullmatch(name)
        lda, ldb, ldc = map(fields.size, leading.groups() if leading else ("", "", ""))
        library = indexed[1].lower() if indexed else "cublaslt" if "Cublaslt" in name else None
        dtype = "fp8" if element.startswith("Float8_e4m3") else _DTYPES.get(element, element)
        m, n, k = map(fields.size, sizes)
        count, solution = fields.size(batch[1]) if batch else 1, indexed[2] if indexed else name or None
        record = Record(library, m, n, k, dtype, trans_a.upper(), trans_b.upper(), count, lda, ldb, ldc)
        time_us = fields.microseconds(time_ms) or None
        self.tally.result(replace(record, solution=solution, time_us=time_us, details={"operator": operator}))
