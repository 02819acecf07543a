"""The files that make a library run the picked kernels, and the proof that they do."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gemmscope.analysis.identity import Identity, KernelSet, identity
from gemmscope.analysis.kernel_names import short_name
from gemmscope.analysis.kernels.race import DEFAULT
from gemmscope.analysis.kernels.tune import Tuning
from gemmscope.experiment.pins import HIPBLASLT_FILE, HIPBLASLT_VARIABLE, REOPENED, cost, write_new
from gemmscope.experiment.pins.cost import Cost
from gemmscope.experiment.spec.plan import ArmPlan
from gemmscope.experiment.targets.worker_pool import WorkerPool
from gemmscope.external.records import Record
from gemmscope.external.tools import hipblaslt_override, rocblas_override, tunableop
from gemmscope.jobs.setup import Setup
from gemmscope.model.errors import InputError, RunError
from gemmscope.worker.problem import Gemm

_ROCBLAS = "rocblas-override.csv"
_TUNABLEOP = "tunableop_results%d.csv"  # PyTorch puts the GPU's index there
FILES = (HIPBLASLT_FILE, _ROCBLAS, _TUNABLEOP.replace("%d", "[0-9]*"))
_PREFER_LT = {"TORCH_BLAS_PREFER_CUBLASLT": "1"}
_TIMEOUTS = 5
_STATUSES = ("ignored", "unverified", "slower", "verified")  # the worst first
_NO_CUBLASLT = (
    "Nothing can be pinned: NVIDIA's library has no override file, and this PyTorch's TunableOp has no cuBLASLt"
    " solutions (2.14 has). A program that calls cuBLASLt itself can configure the pick's solution."
)


@dataclass(frozen=True)
class Pin:
    """One pin file. Field names are the keys of its JSON."""

    format: str
    file: str
    variables: dict[str, str]
    status: str = "unverified"
    detail: str = "The check was interrupted."
    costs: list[Cost] = field(default_factory=list)


class _Problem(NamedTuple):
    gemm: Gemm
    tuning: Tuning
    default_host_us: float


class _File(NamedTuple):
    pin: Pin
    text: str
    held: list[Record]


def _record(gemm: Gemm, tuning: Tuning, facts: dict[str, Any]) -> Record:
    sizes: dict[str, Any] = {name: x.leading for name, x in zip(("lda", "ldb", "ldc"), gemm.layouts, strict=True)}
    return Record(
        facts["library"],
        **asdict(gemm) | sizes,
        types="f8_r/f8_r/bf16_r/f32_r" if gemm.dtype == "fp8" else None,
        solution=facts["solution"],
        time_us=tuning.entrant(tuning.pick).time_us,
    )


def _files(folder: Path, records: list[Record], facts: dict[str, Any], on_lt: bool) -> Iterator[_File]:
    folder, library, prefer = folder.absolute(), facts["library"], {} if on_lt else _PREFER_LT
    tensile = {"ROCBLAS_USE_HIPBLASLT": "0"}  # or the index would name another library's kernel
    if library == "hipblaslt":
        path = str(folder / HIPBLASLT_FILE)
        pin = Pin("hipblaslt-override", path, {HIPBLASLT_VARIABLE: path} | prefer)
        yield _File(pin, hipblaslt_override.text(facts["revision"], records), records)
    if library == "rocblas" and (rows := [x for x in records if rocblas_override.file_index(x.solution)]):
        path = str(folder / _ROCBLAS)
        pin = Pin("rocblas-override", path, {"ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH": path} | tensile)
        yield _File(pin, rocblas_override.text(rows), rows)
    validators = facts["validators"]
    if validators and (rows := [x for x in records if not tunableop.objection(validators, x.dtype)]):
        variables = {
            "PYTORCH_TUNABLEOP_ENABLED": "1",
            "PYTORCH_TUNABLEOP_TUNING": "0",
            "PYTORCH_TUNABLEOP_FILENAME": str(folder / _TUNABLEOP),
        } | {"rocblas": tensile, "cublaslt": prefer}.get(library, {})
        pin = Pin("tunableop", str(folder / (_TUNABLEOP % facts["ordinal"])), variables)
        yield _File(pin, tunableop.text(validators, rows), rows)


def _notes(records: Sequence[Record], facts: dict[str, Any]) -> Iterator[str]:
    for x in records:
        if facts["validators"] and (cause := tunableop.objection(facts["validators"], x.dtype)):
            yield f"{x.dtype} gets no TunableOp row, since {cause}."
        if x.library == "rocblas" and not rocblas_override.file_index(x.solution):
            yield f"Solution {x.solution} is a kernel of rocBLAS's own, which its override file cannot name."
    if facts["library"] == "hipblaslt":
        yield REOPENED
    if facts["library"] == "rocblas":
        yield 'To reach rocBLAS, a program calls torch.backends.cuda.preferred_blas_library("cublas").'


def _judged(tuning: Tuning, ran: dict[str, Any]) -> tuple[str, str]:
    pick, default = tuning.entrant(tuning.pick), tuning.entrant(DEFAULT)
    if not (ran["kernel"] and pick.kernel):
        return "unverified", "the kernels' names are unknown."
    seen = KernelSet.of(ran["kernel"], ran["solution"])
    if identity(seen, KernelSet.of(pick.kernel, pick.solution)) is Identity.CHANGED:
        return (
            "ignored",
            f"PyTorch ran {', '.join(filter(None, (short_name(ran['kernel'], ran['split_k']), ran['solution'])))}.",
        )
    if not ran["correct"]:
        return "unverified", "the pinned kernel ran, but failed its check. Do not use this file."
    if not ran["solution"] and identity(seen, KernelSet.of(default.kernel, None)) is not Identity.CHANGED:
        return "unverified", "the pick has the default's name, so the two cannot be told apart."
    return "verified", "a fresh process ran the pick through PyTorch's own call."


@dataclass
class Pinner:
    pool: WorkerPool
    arm: ArmPlan
    pins: list[Pin] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    async def pin(self, folder: Path, tuned: Sequence[tuple[Gemm, Tuning]]) -> None:
        """Write, verify and time the files. The run's worker ends, to leave its memory to the fresh ones."""
        setup = self.arm.setup
        if not (tuned := [(gemm, tuning) for gemm, tuning in tuned if tuning.pick not in (None, DEFAULT)]):
            self.notes.append("Nothing was pinned, since no kernel was picked over the default.")
            return
        worker, limit_s = self.pool.first[setup].worker, _TIMEOUTS * self.pool.experiment.timeout
        facts = [await worker.ask("pinning", limit_s, problem=asdict(x), kernel=y.pick) for x, y in tuned]
        if not facts[0].get("solution"):
            self.notes.append(_NO_CUBLASLT if facts[0] else "Nothing can be pinned: NumPy has no override file.")
            return
        records = [_record(*pair, known) for pair, known in zip(tuned, facts, strict=True)]
        preferred = (self.pool.session.workers[setup].settings or {}).get("preferred_blas_library", "")
        on_lt = setup.library == "default" and preferred.lower() == "cublaslt"
        files = list(_files(folder, records, facts[0], on_lt))
        for file in files:
            write_new(Path(file.pin.file), file.text)
            self.pins.append(file.pin)
        self.notes += dict.fromkeys(_notes(records, facts[0]))
        problems = [_Problem(gemm, tuning, await self._host_us(setup, gemm)) for gemm, tuning in tuned]
        for place, file in enumerate(files):
            self.pool.session.watcher.step(f"Verifying {Path(file.pin.file).name}")
            held = [x for x, record in zip(problems, records, strict=True) if record in file.held]
            self.pins[place] = await self._verified(file.pin, held)

    async def _host_us(self, setup: Setup, gemm: Gemm) -> float:
        return float((await self.pool.ask(setup, gemm, "host_time", _TIMEOUTS))["host_us"])

    async def _verified(self, pin: Pin, problems: Sequence[_Problem]) -> Pin:
        setup = await self.pool.replace_all(self.arm.setup, pin.variables)
        outcomes, costs, levels = [], [], self.arm.with_levels(cache="warm", launch="eager").levels
        for gemm, tuning, default_host_us in problems:
            try:
                status, cause = _judged(tuning, await self.pool.ask(setup, gemm, "prepare", _TIMEOUTS, levels=levels))
                host_us = await self._host_us(setup, gemm)
            except (InputError, RunError) as error:
                return replace(pin, detail=f"{tuning.problem}: with this file, {error}")
            if status == "verified":
                gpu_us, default_gpu_us = (tuning.entrant(x).time_us or 0 for x in (tuning.pick, DEFAULT))
                costs.append(paid := Cost(tuning.problem, host_us, default_host_us, gpu_us, default_gpu_us))
                status, cause = "slower" if paid.is_slower else status, f"{cause} {paid.sentence}"
            outcomes.append((status, f"{tuning.problem}: {cause}"))
        worst = min((status for status, _ in outcomes), key=_STATUSES.index)
        details = [detail for status, detail in outcomes if status == worst]
        details += [cost.warning(costs)] if HIPBLASLT_VARIABLE in pin.variables else []
        return replace(pin, status=worst, detail=" ".join(filter(None, details)), costs=costs)
