"""`inspect`: reads other tools' files, finds where they differ, and makes an experiment of their shapes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from gemmscope.experiment.spec.file import ProblemSpec
from gemmscope.external import inspection, tool_files
from gemmscope.external.records import FileContents
from gemmscope.external.tools.tally import UNKNOWN
from gemmscope.external.traces import packed
from gemmscope.formats import settings
from gemmscope.model.errors import InputError, Warn, bad_input
from gemmscope.model.recording import Problem, group_by
from gemmscope.report.text import paragraph

_KNOWN = (
    "gemmscope reads what hipblaslt-bench, rocblas-bench, ckProfiler, MIOpenDriver and cutlass_profiler write; "
    "traces and summary tables of torch.profiler, rocprofv3 and Nsight Systems; "
    "logs of hipBLASLt, rocBLAS, cuBLAS, cuBLASLt and MIOpen; override, TunableOp and MIOpen database files; "
    "and telemetry of nvidia-smi, dcgmi dmon, amd-smi, rocm-smi and its own"
)
_PROBLEM_LIMIT = 8  # each takes about 40 s


def inspect(paths: Sequence[Path], zone: str | None, warn: Warn) -> inspection.Inspected:
    files = [tool_files.read(path, warn, zone) for path in paths]
    unknown = [
        f"{path}: unknown format{': the file is empty' if path.is_file() and packed.is_empty(path) else ''}"
        for path, contents in zip(paths, files, strict=True)
        if contents.format == UNKNOWN
    ]
    if len(unknown) == len(files):
        raise InputError(f"{'; '.join(unknown)}. {_KNOWN}")
    for message in unknown:
        warn(message)
    comparison = inspection.compare(files) if len(files) > 1 else inspection.FileComparison()
    return inspection.Inspected(list(map(str, paths)), files, comparison)


def _work(files: Sequence[FileContents]) -> Counter[Problem]:
    """Return each problem's FLOP. Several files, or a library and the one it calls, tell of the same calls."""
    work: Counter[Problem] = Counter()
    for contents in files:
        for topic, records in group_by(inspection.subject, contents.records).items():
            if flop := topic.problem.flop:
                libraries = {record.library for record in records}
                calls = max(sum(r.calls or 0 for r in records if r.library == library) for library in libraries)
                work[topic.problem] = max(work[topic.problem], flop * (calls or 1))
    return work


def _spec(problem: Problem) -> ProblemSpec | str:
    """Return the problem as an experiment states it, or why none can."""
    if not (problem.dtype and problem.trans_a and problem.trans_b):
        return "the file does not give the type or the transposes"
    content = {name: "T" if value == "C" else value for name, value in problem._asdict().items() if value}
    try:
        return ProblemSpec.model_validate(content)
    except ValidationError as error:
        return settings.first_fault(error, content)[1]


def _line(spec: ProblemSpec) -> str:
    values = spec.model_dump(exclude_none=True, exclude={"batch"} if spec.batch == 1 else None)
    return "{" + ", ".join(f"{name}: {value}" for name, value in values.items()) + "}"


def write_experiment(files: Sequence[FileContents], path: Path) -> list[str]:
    """Write the experiment, and return sentences on what it holds and what it leaves out."""
    work = _work(files)
    total = work.total()
    kept: Counter[ProblemSpec] = Counter()
    left_out: dict[str, list[int]] = {}
    for problem, flop in work.most_common():
        spec = _spec(problem) if len(kept) < _PROBLEM_LIMIT else f"lighter than the first {_PROBLEM_LIMIT}"
        if isinstance(spec, str):
            left_out.setdefault(spec, []).append(flop)
        else:
            kept[spec] += flop
    if not kept:
        raise InputError(f"--experiment: no GEMM here can be run: {next(iter(left_out), 'no file gives sizes')}")
    said = [
        f"Left out {len(flops)} of {len(work)} shapes, {sum(flops) / total:.1%} of the work: {cause}."
        for cause, flops in left_out.items()
    ]
    if others := len({record.key for contents in files for record in contents.records} - {None}):
        said.append(f"Left out problems that are not plain GEMMs: {others}.")
    said.append("Bias, activation, beta and unusual output or compute types are not reproduced.")
    lines = [
        *paragraph(" ".join(["Written by gemmscope inspect, heaviest first.", *said]), "# "),
        "problem:",
        *(f"  - {_line(spec)}  # {flop / total:.1%}" for spec, flop in kept.most_common()),
        *("vary:", "  data: [ones, normal]", "  kernel: [default, alternative]"),
    ]
    with bad_input(f"--experiment: {path}", OSError), path.open("x", encoding="utf-8") as file:
        file.write("".join(f"{line}\n" for line in lines))
    return [f"Wrote {path}: {len(kept)} of {len(work)} shapes, {kept.total() / total:.1%} of the work.", *said]
