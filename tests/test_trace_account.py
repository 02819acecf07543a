"""`diff`, `check`, `analyze`, `import` and `report` on real traces."""

import contextlib
import functools
import itertools
import json
import shlex
import shutil
import subprocess
from dataclasses import asdict, replace

import jsonschema
import pytest
from pytest import approx

from commands import ROOT, gemmscope, in_process, json_in_process, on_linux, shown_on
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.spec.file import from_file
from gemmscope.external.importing import by_traces
from gemmscope.external.importing.gpu_logs import LoggedGpu
from gemmscope.model.errors import InputError
from gemmscope.report.check import as_junit, check_lines
from gemmscope.store import background
from gemmscope.workflows import import_, stored
from gemmscope.workflows.export import export
from gemmscope.workflows.report import of_run
from gemmscope.workflows.traces import TraceTelemetry
from simulated_traces import GEMM, MODEL, changes, checked, parts_us, recording, trace
from trace_makers import MAKERS, kernel, span

TRACES = ROOT / "tests/decoder_traces"
SAMPLES = ROOT.parent / "shared/samples/traces"
LOG = TRACES / "nvidia-smi.csv"
LOGGED = TraceTelemetry(pytest.fail, [LOG], "UTC")
WITH_LOG = ("--telemetry", LOG, "--timezone", "UTC")
# The verdict, the gap and the parts in milliseconds, as the traces' README has them.
CASES = {
    "quiet": ("power_management", -5.7, {"clock": -5.7}),
    "attention": ("kernel_selection", 1.7, {"kernel_selection": 2.3, "clock": -0.6}),
    "vocab": ("kernel_selection", 24.8, {"kernel_selection": 36, "clock": -11}),
    "stall": ("launch_overhead", 2.9, {"idle": 4.9, "clock": -2.0}),
    "upcast": ("other_work", 1.6, {"added_work": 1.5, "kernel_selection": 0.4, "clock": -0.4}),
}
SIDES = pytest.mark.parametrize("number", [None, 2], ids=["three traces", "one unmarked trace"])


@functools.cache
def side(case, number=None, logged=True):
    path = TRACES / case / (f"{case}-{number}.json.gz" if number else "")
    return stored.load(str(path), pytest.fail, LOGGED if logged else None)


def against_base(case, number=None, logged=True):
    return checked(side("base", number, logged), side(case, number, logged))


@SIDES
@pytest.mark.parametrize("case", CASES)
def test_each_case_has_its_verdict_and_its_parts(case, number):
    verdict, gap_ms, parts_ms = CASES[case]
    result = against_base(case, number)
    (comparison,) = result.comparisons
    assert (comparison.verdict, comparison.clock_source) == (verdict, "driver")
    assert (result.arms[1].time_us - result.arms[0].time_us) / 1e3 == approx(gap_ms, abs=0.3, rel=0.05)
    found_ms = {part: us / 1e3 for part, us in parts_us(comparison).items()}
    assert found_ms == approx(dict.fromkeys(found_ms, 0) | parts_ms, abs=0.3, rel=0.08)
    assert not {"slower", "faster"} & {change for change, _ in changes(comparison)}
    assert result.outcome == ("warning" if case == "quiet" else "regression")
    lines = list(check_lines(result))
    assert len(lines) < 25 and max(map(len, lines)) <= 80


@SIDES
@pytest.mark.parametrize("case", CASES)
def test_without_the_log_the_clock_is_only_likely(case, number):
    (comparison,) = against_base(case, number, logged=False).comparisons
    expected = ("inconclusive", "power_management") if case == "quiet" else (CASES[case][0], None)
    assert (comparison.verdict, comparison.likely, comparison.clock_source) == (*expected, "none")
    assert not {"slower", "faster"} & {change for change, _ in changes(comparison)}
    clock = next(part.us for part in comparison.parts if part.part == "clock")
    assert clock.low < 0 <= clock.high and comparison.clock_factor is None


@pytest.mark.parametrize("logged", [True, False])
def test_a_repeat_has_no_cause_whatever_phase_its_traces_saw(logged):
    assert against_base("again", None, logged).comparisons[0].verdict == "no_difference"
    for first, second in itertools.product((1, 2), repeat=2):
        result = checked(side("base", first, logged), side("again", second, logged))
        (comparison,) = result.comparisons
        assert {comparison.verdict, comparison.likely} <= {"no_difference", "inconclusive", None}
        assert comparison.time_ratio.low < 1.005 and comparison.time_ratio.high > 0.995 and changes(comparison) == []


@pytest.mark.parametrize("logged", [True, False])
def test_a_clock_that_differs_within_the_step_blames_no_gemm(logged):
    for number in (None, 2, 3):
        (comparison,) = checked(side("quiet", number, logged), side("vocab", number, logged)).comparisons
        assert comparison.verdict == "kernel_selection"
        assert not [name for _, name in changes(comparison) if name.startswith("nvjet")]


def test_the_clock_and_added_work_are_named_in_order():
    result = checked(side("quiet"), side("upcast"))
    clock, added, *_ = result.comparisons[0].parts
    gap_us = result.arms[1].time_us - result.arms[0].time_us
    assert (clock.part, clock.us.value / gap_us) == ("clock", approx(0.75, abs=0.06))
    assert (added.part, added.us.value / gap_us) == ("added_work", approx(0.2, abs=0.04))
    assert "Causes: a lower clock through the power limit; then added work." in " ".join(check_lines(result))
    assert sum(row.candidate_calls for row in result.comparisons[0].kernels if row.change == "added") == 18


def test_a_swapped_gemm_is_one_row_with_its_experiment():
    result = against_base("vocab")
    row, *rest = result.comparisons[0].kernels
    assert (row.change, row.problem, row.candidate_calls) == ("swapped", "bf16 50257×8192×4096 T,N", 1)
    assert row.baseline.startswith("nvjet_sm90_tst_192x192") and "align1" in row.candidate
    assert row.differences[0] == "shape 50304×8192×4096 -> 50257×8192×4096"
    assert {x.change for x in rest if x.kind == "kernel"} == {"same"}
    assert "  gemmscope tune --shape 50257x8192x4096 --dtype bf16 --trans TN" in check_lines(result)
    assert "align1 ran in place of" in as_junit(result)
    assert "record_shapes=True" in against_base("vocab", 2).comparisons[0].next_steps[-1]


@on_linux
def test_a_padded_gemm_keeps_its_padding_in_the_experiment(tmp_path):
    made = trace([GEMM], shapes=True)
    launches = [x._replace(problem=x.problem._replace(lda=4100)) for x in made.launches]
    command = summarize(recording("a", replace(made, launches=launches))).findings[1].split("`")[1]
    assert shlex.split(command)[2:] == ["|", "gemmscope", "tune", "/dev/stdin"]
    (tmp_path / "gemm.yaml").write_bytes(subprocess.check_output(shlex.split(command)[:2]))
    (problem,) = from_file(tmp_path / "gemm.yaml").problem
    assert (problem.m, problem.lda, problem.trans_b) == (4096, 4100, "T")


@pytest.mark.parametrize("case", ["again", "quiet", "attention", "stall"])
def test_a_wrong_log_gives_no_wrong_verdict(case):
    (gpu,) = LOGGED.logs[0].gpus
    stuck = replace(gpu, samples=[replace(x, core_mhz=1980.0) for x in gpu.samples])
    for wrong in (stuck, *(gpu.moved(seconds * 10**9) for seconds in (-8, -3, 5, 3600))):
        sides = (by_traces.with_telemetry(side(name, 2, False), {"log": [wrong]})[0] for name in ("base", case))
        (comparison,) = checked(*sides).comparisons
        right = CASES[case][0] if case in CASES else "no_difference"
        assert {comparison.verdict, comparison.likely} <= {right, "inconclusive", None}
        assert comparison.verdict == right or case in ("again", "quiet")
        assert comparison.verdict != "power_management" or wrong is not stuck


def test_a_log_of_another_time_gets_a_note():
    late = stored.load(str(TRACES / "base/base-2.json.gz"), pytest.fail, replace(LOGGED, timezone="+02:00"))
    assert not late.samples
    assert late.meta.notes[0].endswith("the log covers 2026-12-25 15:22:59 to 15:23:51 UTC; check --timezone.")


def test_of_several_busy_gpus_none_is_guessed():
    (gpu,) = LOGGED.logs[0].gpus
    idle = LoggedGpu("gpu2", None, [replace(x, busy_share=0.0, power_w=70.0) for x in gpu.samples])
    one, two = {"log": [idle, gpu]}, {"log": [gpu.moved(device="gpu0"), gpu.moved(device="gpu1")]}
    assert min(x.power_w for x in by_traces.with_telemetry(side("base", 2, False), one)[0].samples) > 100
    found, (why,) = by_traces.with_telemetry(side("base", 2, False), two)
    assert not found.samples and why.endswith("(gpu0, gpu1) do not match the 1 traced; name one with --device")
    assert by_traces.with_telemetry(side("base", 2, False), two, "1")[0].samples


def test_the_services_history_needs_no_flag(home):
    home.mkdir()
    with contextlib.closing(background.Background(home, create=True)) as store:
        stale = [replace(x, power_limited_share=0.0) for x in LOGGED.logs[0].gpus[0].samples]  # read before the work
        store.append([background.pack(stale)])
    found = json_in_process("diff", TRACES / "base/base-2.json.gz", TRACES / "quiet/quiet-2.json.gz")
    assert (found["comparisons"][0]["verdict"], found["comparisons"][0]["limiter"]) == ("power_management", "power")
    assert "none was reported" not in " ".join(found["comparisons"][0]["evidence"])
    assert "service's history" in found["notes"][0]
    jsonschema.validate(found, json.loads((ROOT / "config/schemas/summary.json").read_text()))


def test_the_manual_shows_real_output():
    shown = shown_on("traces.md")
    assert gemmscope("diff", TRACES / "base", TRACES / "attention", *WITH_LOG).stdout == shown


def test_check_fails_on_a_stall():
    done = in_process("check", TRACES / "stall/stall-2.json.gz", "--against", TRACES / "base/base-2.json.gz", status=3)
    assert done.stdout.startswith("Regression: The GPU waited longer for the host.\nstall-2 is 9.2% slower than base-2")


def test_one_trace_alone():
    (arm,) = json_in_process("analyze", TRACES / "vocab/vocab-1.json.gz")["arms"]
    top = arm["kernels"][0]
    assert (arm["name"], arm["timing"], arm["steps"]) == ("vocab-1", "trace", 7)
    assert (top["problem"], top["calls"], top["tflops"]) == ("bf16 50257×8192×4096 T,N", 1, approx(100.5, abs=1))
    assert sum(x["share"] for x in arm["kernels"]) + arm["gpu_idle_share"] == approx(1, abs=1e-4)


def test_imported_traces_are_stored_and_exported_whole(tmp_path):
    paths = [TRACES / "base/base-1.json.gz", TRACES / "stall/stall-1.json.gz", LOG]
    made = import_.join(import_.ImportRequest(paths, arms=["old", "new"], timezone="UTC"), pytest.fail)
    import_.store(made)
    export("last", tmp_path / "out", pytest.fail)
    assert stored.load("last", pytest.fail) == made == stored.load(str(tmp_path / "out"), pytest.fail)
    assert [len(x) for x in made.kernel_times.values()] == [820, 705] and made.samples
    (comparison,) = summarize(made).comparisons
    expected = checked(side("base", 1), side("stall", 1)).comparisons[0]
    assert (comparison.candidate, comparison.verdict, comparison.parts) == ("new", "launch_overhead", expected.parts)
    export(str(TRACES / "again"), tmp_path / "again", pytest.fail)
    assert stored.load(str(tmp_path / "again"), pytest.fail).kernel_times == side("again").kernel_times


def test_markdown_has_the_account_and_no_folders():
    text = of_run(str(TRACES / "stall"), str(TRACES / "base"), None, None, LOGGED).markdown()
    assert "| +5.0 ms | GPU idle:" in text and "--against" in text and str(TRACES) not in text


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("events.csv", ",7,0", ",7,99", "events: trial 0 has launch 99, which launches lacks"),
        ("events.csv", ",7,0", ",7,x", r"events.csv: line 2: column launch"),
        ("launches.csv", "108x1x1", "108x1", "'108x1' is not a size"),
        ("launches.csv", ",kernel,", ",colonel,", "the kind 'colonel' is none of"),
    ],
)
def test_a_damaged_table_is_named(tmp_path, file, old, new, message):
    folder = shutil.copytree(ROOT / "tests/formats/folder-1-traces", tmp_path / "run")
    (folder / file).write_text((folder / file).read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        stored.load(str(folder), pytest.fail)


@pytest.mark.parametrize("format", [x for x in MAKERS if x != "rocprofv3-kernel-trace"])
def test_how_long_a_kernel_was_queued_is_read_and_kept(tmp_path, format):
    content = MAKERS[format]()
    (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
    export(str(tmp_path / "trace"), tmp_path / "run", pytest.fail)
    (times,) = stored.load(str(tmp_path / "run"), print).kernel_times.values()
    assert times.queued_ns[1:3].tolist() == [118_000, 297_000]


def test_an_fp32_operator_whose_kernel_is_tf32_is_a_tf32_problem(tmp_path):
    inputs = {"Input Dims": [[64, 32], [32, 16]], "Input type": ["float", "float"], "External id": 9}
    events = [
        span("cpu_op", "aten::mm", 1, 5, **inputs),
        kernel("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", 10, 5, 1, **{"External id": 9}),
    ]
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
    assert "--dtype tf32" in " ".join(summarize(stored.load(str(tmp_path / "a.json"), pytest.fail)).findings)


def test_what_does_not_go_with_traces_is_refused(tmp_path):
    for reference, telemetry, message in (
        (LOG, None, "nvidia-smi.csv: not a trace"),
        (tmp_path, None, "holds neither a recording's trials.csv nor a trace"),
        ("example", LOGGED, "--telemetry: goes with traces"),
        (TRACES / "base", replace(LOGGED, device="7"), "--device: there is no '7' in the log"),
        (TRACES / "base", replace(LOGGED, paths=[ROOT / "tests/monitor_files/dmon-plain.txt"]), "has no dates"),
    ):
        with pytest.raises(InputError, match=message):
            stored.load(str(reference), pytest.fail, telemetry)
    with pytest.raises(InputError, match="is not the traces of one program"):
        of_run("example", str(TRACES / "base"), None, None, TraceTelemetry(pytest.fail))
    with pytest.raises(InputError, match="--time: cannot be used with traces"):
        import_.join(import_.ImportRequest([TRACES / "base"], times=["1ms"]), pytest.fail)
    none = trace(MODEL).start_ns[:0]
    with pytest.raises(InputError, match="a summary table has no steps"):
        recording("a", replace(trace(MODEL), start_ns=none))


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs other people's traces, which are not in this repository")
def test_one_model_on_two_vendors_pairs_every_gemm():
    sides = (stored.load(str(SAMPLES / f"bert-{card}.json.gz"), pytest.fail) for card in ("h100", "mi300x"))
    result = checked(*sides)
    (comparison,) = result.comparisons
    gemms = {x.problem: (x.change, x.baseline_calls, x.candidate_calls) for x in comparison.kernels if x.problem}
    counts = {"512×141×512": 17, "2048×141×512": 4, "512×141×2048": 4, "30522×141×512": 1}
    assert gemms == {f"bf16 {shape} T,N": ("swapped", calls, calls) for shape, calls in counts.items()}
    assert (comparison.reason, len(list(check_lines(result))) < 25) == ("other_card", True)
    json.dumps(asdict(result), allow_nan=False)
