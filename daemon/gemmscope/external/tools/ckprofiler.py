"""What Composable Kernel's ckProfiler prints. Its sizes are row-major, so the operands change places."""

import re
from dataclasses import dataclass, field, replace

from gemmscope.external.records import Record
from gemmscope.external.tools import fields
from gemmscope.external.tools.tally import Reader, Tally
from gemmscope.formats.text import Unfinished

FORMAT = "ckprofiler"
_TIME = re.compile(r": +(\S+) ms, (?:(\S+) TFlops, )?(?:\S+ GB/s(?:, (.*))?)?")
_SPLIT = re.compile(r", KBatch (\d{1,9})$")
_SETTING = re.compile(r"\b(\w+) = +(\w+)(?= )")
_TENSOR = re.compile(r"\b(a_m_k|b_k_n|c_m_n)\w*: dim 2, lengths \{(\d+), (\d+)\}, strides \{(\d+), (\d+)\}")
_INSTANCES = re.compile(r"found \d+ instances")
_ERROR = re.compile(r"max err: +(\S+?)(?:,|\s*$)")
# Endings that show that an unfinished line is complete. Only a Perf line has KBatch after the name, and Universal's
# names continue after their closing bracket.
_ENDS_PERF = re.compile(r", KBatch \d\d$")
_ENDS_BEST = re.compile(r" PipelineVersion: v\d$|GB/s$|(?<!Universal)<[^<>]*>$")
_DTYPES = {"f64": "fp64", "f32": "fp32", "f16": "fp16", "f8": "fp8"}
_TRANSPOSES = {"RowMajor": "N", "ColumnMajor": "T"}


@dataclass
class _Sweep:
    timed: list[Record] = field(default_factory=list)
    errors: dict[int, float | None] = field(default_factory=dict)  # keyed by how many Perf lines came before
    settings: dict[str, str] = field(default_factory=dict)
    has_start: bool = False

    def has_errors_first(self, best: Record | None) -> bool:
        # `gemm` checks an instance after printing its time; the split-K operations check before.
        names = (record.solution or "" for record in [*self.timed, *filter(None, [best])])
        if any("KBatch" in name or "Universal" in name for name in names):
            return True
        return self.has_start and 0 in self.errors

    def checked(self, best: Record | None) -> list[Record]:
        records, errors_first = list(self.timed), self.has_errors_first(best)
        # Only an error shows that the check was on. At an excerpt's edge, an instance's errors may be cut off.
        unsure = (None if self.has_start else 0) if errors_first else (None if best else len(records) - 1)
        for at, record in enumerate(records if self.errors else ()):
            if (place := at if errors_first else at + 1) in self.errors:
                records[at] = replace(record, correct=False, error=self.errors[place])
            elif at != unsure:
                records[at] = replace(record, correct=True)
        return records

    def placed(self, record: Record) -> Record:
        size = {name: fields.size(value) for name, value in self.settings.items()}
        dtype = self.settings.get("datatype")
        return replace(
            record,
            m=size.get("N"),
            n=size.get("M"),
            k=size.get("K"),
            dtype=dtype and _DTYPES.get(dtype, dtype),
            trans_a=_TRANSPOSES.get(self.settings.get("BLayout", "")),
            trans_b=_TRANSPOSES.get(self.settings.get("ALayout", "")),
            batch=size.get("BatchCount", 1) if size.get("K") else None,
            lda=size.get("StrideB"),
            ldb=size.get("StrideA"),
            ldc=size.get("StrideC"),
        )


def _timed(timing: re.Match[str], name: str | None, split_k: str | None) -> Record:
    return Record(
        "ck",
        solution=f"{name}, KBatch {split_k}" if name and split_k else name,
        kernel=name,
        time_us=fields.microseconds(timing[1]),
        details=fields.known(tflops=fields.number(timing[2]), split_k=fields.size(split_k)),
    )


class CkProfiler(Reader):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self._run = _Sweep()

    def read(self, line: str) -> str | None:
        if "Perf" in line and (timing := _TIME.search(line, line.index("Perf"))):
            return self._read_time(line, timing)
        if "Incorrect results!" in line or "max err: " in line:
            largest = _ERROR.search(line.rpartition(" ")[0] if isinstance(line, Unfinished) else line)
            errors, place = self._run.errors, len(self._run.timed)
            errors[place] = errors.get(place) or (fields.number(largest[1]) if largest else None)
            return FORMAT if self._run.timed else None
        if "lengths {" in line and (tensor := _TENSOR.search(line)):
            self._read_tensor(*tensor.groups())
            return FORMAT
        if " instances" in line and _INSTANCES.search(line):
            self._start()
        return None

    def _start(self) -> None:
        if self._run.timed:
            self.finish()
        self._run.has_start = True

    def _read_tensor(self, name: str, rows: str, columns: str, row_stride: str, column_stride: str) -> None:
        self._start()
        matrix, by_rows = name[0].upper(), column_stride == "1"
        self._run.settings |= {
            name[2].upper(): rows,
            name[4].upper(): columns,
            f"{matrix}Layout": "RowMajor" if by_rows else "ColumnMajor",
            f"Stride{matrix}": row_stride if by_rows else column_stride,
        }

    def _is_whole(self, line: str, name: str | None, is_best: bool) -> bool:
        if not is_best:
            return bool(_ENDS_PERF.search(line))
        return bool(_ENDS_BEST.search(line) or (name and any(x.kernel == name for x in self._run.timed)))

    def _read_time(self, line: str, timing: re.Match[str]) -> str | None:
        is_best = "Best Perf" in line
        if not timing[2] and not isinstance(line, Unfinished):
            return None
        name = (timing[3] or "").strip() or None
        if isinstance(line, Unfinished) and not self._is_whole(line, name, is_best):
            self.tally.cut_short()
            name = None
        if is_best:
            self._run.settings |= (settings := dict(_SETTING.findall(line[: timing.start() + 1])))
            self._end(_timed(timing, name, settings.get("KBatch")))
        elif self.tally.has_room(len(self._run.timed)):
            split = _SPLIT.search(name or "")
            self._run.timed.append(_timed(timing, name and _SPLIT.sub("", name), split[1] if split else None))
        else:
            self._end(None)  # or later errors would be credited to the last instance that was kept
        return FORMAT

    def _end(self, best: Record | None) -> None:
        run, self._run = self._run, _Sweep()
        records = run.checked(best)
        if best and not best.time_us:
            self.tally.note("ckProfiler found no instance that supports a problem.")
        elif best:
            # Names are not unique, and `gemm` times its best again, so take the fastest instance of that name.
            own = [at for at, record in enumerate(records) if best.solution in (None, record.solution)]
            if not (best.solution or run.has_start):  # an excerpt may lack the best instance's own Perf line
                own = [at for at in own if records[at].time_us == best.time_us]
            if own:
                at = min(own, key=lambda at: records[at].time_us or 1e100)
                records[at] = records[at].with_details(best=True)
            else:
                records.append(best.with_details(best=True))
        if run.timed and len(run.timed) in run.errors and run.has_errors_first(best):
            self.tally.note("The last errors belong to an instance whose Perf line is missing.")
        for record in records:
            self.tally.result(run.placed(record))

    def finish(self) -> None:
        self._end(None)
