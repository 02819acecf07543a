"""`sweep`: its ranges, the real command on the CPU, and cliffs with a planted cause on a simulated GPU."""

import math
from dataclasses import replace

import pytest

from commands import as_json, in_process, json_in_process, shown_on, unpacked
from gemmscope.analysis.runs.matching import arms_of
from gemmscope.analysis.summarize import summarize
from gemmscope.experiment.spec import shapes
from gemmscope.model.errors import InputError
from gemmscope.report import terminal
from gemmscope.workflows import stored
from gemmscope.workflows.report import Report
from gemmscope.workflows.sweep import SweepRequest
from simulated_sweep import CACHE_BYTES, MULTIPROCESSORS, TILED, on_a_smooth_curve, smooth, sweep


def cliffs(ranges, curve, **options):
    return {cliff.m: cliff for cliff in summarize(sweep(ranges, curve, **options)).cliffs}


def problems(ranges, dtypes=(), transposes=(), pads=(), notes=None):
    request = SweepRequest(ranges, dtypes, transposes, pads, None, None, {})
    return [x.gemm for x in request.experiment("bf16", [] if notes is None else notes).problem]


def test_ranges_include_their_ends():
    assert shapes.sizes(["2040:2056:8", "2048"], 1) == [(x,) * 3 for x in (2040, 2048, 2056)]
    assert shapes.sizes(["64x496:528:16x32"], 1) == [(64, n, 32) for n in (496, 512, 528)]
    assert shapes.sizes(["1:2 × 3:4 × 5"], 1) == [(1, 3, 5), (1, 4, 5), (2, 3, 5), (2, 4, 5)]


def test_types_transposes_and_padding_multiply():
    found = problems(["64x32x16"], ["bf16", "half", "fp16"], ["NN", "tn"], ["0", "8"])
    assert len(found) == 8
    assert {(x.trans_a, x.lda, x.ldb, x.ldc) for x in found if x.lda} == {("N", 72, 24, 72), ("T", 24, 24, 72)}
    notes = []
    assert [x.m for x in problems(["16:32:8"], ["fp8"], notes=notes)] == [16, 32]
    assert "1 point could not run: fp8 needs" in notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[]], "--shape: give a range"),
        ([["64:32"]], "64:32 must rise"),
        ([["0:32"]], "must rise, from a size above 0"),
        ([["8:32:0"]], "by a step above 0"),
        ([["8:-1"]], "neither a size nor"),
        ([["8x8"]], "is not MxNxK"),
        ([["1:9999999999x1:9999999999x1"]], "the limit is 1,000"),
        ([["1:600"], ["fp16", "bf16"]], "1,200 points"),
        ([["8"], ["int4"]], "--dtype: 'int4'"),
        ([["8"], [], ["XY"]], "--trans"),
        ([["8"], [], [], ["-1"]], "--pad: '-1'"),
        ([["8"], ["fp8"]], "fp8 needs"),
    ],
)
def test_bad_input_is_refused_at_once(arguments, message):
    with pytest.raises(InputError, match=message):
        problems(*arguments)


def test_the_command_on_the_cpu(tmp_path):
    summary = as_json("sweep", "--shape", "32x16:48:16x24", "--pad", "0,3", "--device", "cpu")
    assert [(x["n"], x["series"]) for x in summary["points"]] == [
        (n, series) for series in ("fp32 T,N", "fp32 T,N, padded by 3") for n in (16, 32, 48)
    ]
    for point in summary["points"]:
        assert (point["kernel"], point["correct"]) == ("numpy.matmul", True)
        assert point["tflops"] == pytest.approx(2 * 32 * point["n"] * 24 / point["time_us"] / 1e6, rel=1e-4)
    in_process("export", "last", tmp_path / "folder")
    assert json_in_process("analyze", tmp_path / "folder") == summary
    assert "gemmscope sweep --shape 32x16:48:16x24" in in_process("report", "last").stdout


def test_shapes_that_cannot_run_or_get_no_time_are_noted():
    summary = json_in_process("sweep", "--shape", "8", "--shape", "900000", "--device", "cpu")
    assert [x["m"] for x in summary["points"]] == [8]
    assert "900000×900000×900000 T,N (needs" in " ".join(summary["notes"])
    assert "no time for" in " ".join(
        json_in_process("sweep", "--shape", "8:99", "--budget", "0.2s", "--device", "cpu")["notes"]
    )
    assert "needs a GPU" in in_process("sweep", "--shape", "8", "--dtype", "bf16", "--device", "cpu", status=2).stderr


def unaligned(gemm, levels):
    return {"cycles": 5 * smooth(gemm), "kernel": "old"} if gemm.layouts[0].leading % 8 else {}


def test_unaligned_sizes_fall_to_another_kernel():
    found = cliffs(["2040:2064:8", "2047", "2049"], unaligned)
    assert {m: (x.cause, x.kernel) for m, x in found.items()} == dict.fromkeys((2047, 2049), ("alignment", "old"))
    assert found[2047].slowdown == pytest.approx(5, rel=0.08)
    assert found[2049].next_steps[0].startswith("Pad it to 2056×2056×2056")
    assert "With lda 2112, ldb 2112 and ldc 2112, it takes 80% less time." in found[2049].next_steps


def slow_at_2056(**facts):
    return lambda gemm, levels: {"cycles": 1.3 * smooth(gemm), **facts} if gemm.m == 2056 else {}


def half_a_sector(gemm, levels):
    return {"cycles": 1.3 * smooth(gemm), "kernel": "other"} if gemm.layouts[0].leading == 2056 else {}


def poor_choice(gemm, levels):
    better = {"kernel": "better"} if levels["kernel"] == "alternative" else {"cycles": 1.3 * smooth(gemm)}
    return better if gemm.m == 2056 else {}


def wrong_candidate(gemm, levels):
    return poor_choice(gemm, levels) | {"correct": levels["kernel"] != "alternative"}


def padding_helps_all(gemm, levels):
    cycles = smooth(gemm) * (0.87 if gemm.lda else 1)
    return {"cycles": 1.25 * cycles, "kernel": "other"} if gemm.m == 2056 else {"cycles": cycles}


def in_waves(gemm, levels):
    waves = math.ceil(math.ceil(gemm.m / 128) * math.ceil(gemm.n / 256) / MULTIPROCESSORS)
    return {"cycles": 18 * waves * gemm.k, "kernel": TILED}


def cached(gemm, levels):
    outside = gemm.size_bytes > CACHE_BYTES / 2.08 or levels["cache"] == "rotated"
    return {"cycles": (1.3 if outside else 1) * smooth(gemm)}


@pytest.mark.parametrize(
    ("curve", "cause"),
    [
        (half_a_sector, "alignment"),
        (slow_at_2056(kernel="other"), "kernel_selection"),
        (poor_choice, "kernel_selection"),
        (padding_helps_all, "kernel_selection"),
        (in_waves, "last_wave"),
        (cached, "cache"),
        (lambda gemm, levels: {"mhz": 1250} if gemm.m == 2056 else {}, "clock"),
        (slow_at_2056(), "unexplained"),
        (wrong_candidate, "unexplained"),
    ],
)
def test_a_planted_cause_is_named(curve, cause):
    assert {m: x.cause for m, x in cliffs(["2032:2056:8"], curve).items()} == {2056: cause}


def test_no_cause_is_inferred_while_a_remedy_is_untried():
    recording = sweep(["2032:2056:8"], half_a_sector)
    recording.trials = [x for x in recording.trials if x.part in ("screen", "confirm")]
    (cliff,) = summarize(recording).cliffs
    assert (cliff.cause, cliff.evidence[-1]) == ("unexplained", "It was not tried with padded or rotated operands.")


def test_a_suspect_that_was_not_tried_again_is_undecided():
    recording = sweep(["2032:2056:8"], half_a_sector)
    recording.trials = [x for x in recording.trials if x.part == "screen"]
    assert summarize(recording).findings == ["No cliff was confirmed among 4 shapes, and 1 suspect stayed undecided."]


def test_two_sweeps_are_compared_shape_by_shape():
    arms = arms_of(sweep(["2032:2056:8"], half_a_sector))
    assert sorted(arm.group for arm in arms) == [f"bf16 {m}×{m}×{m} T,N" for m in range(2032, 2057, 8)]


def test_a_better_candidate_comes_with_its_gain():
    assert "better takes 23% less time; `gemmscope tune --shape 2056x2056x2056" in " ".join(
        cliffs(["2032:2056:8"], poor_choice)[2056].next_steps
    )


def test_one_slow_trial_is_no_cliff_and_a_wrong_result_no_reference():
    trials = iter([3])
    assert not cliffs(["2032:2064:8"], lambda x, _: {"cycles": smooth(x) * (next(trials, 1) if x.m == 2048 else 1)})
    assert not cliffs(["2032:2064:8"], lambda x, _: {"cycles": 9, "correct": False} if x.m == 2048 else {})


def test_a_cliff_is_found_without_cycles():
    assert list(cliffs(["2000:2100:4"], slow_at_2056(), counted=False)) == [2056]


def test_the_cliffs_round_2048_on_an_h200(tmp_path):
    recording = stored.load(unpacked("h200/sweep", tmp_path), pytest.fail)
    recording.samples = [replace(x, other_processes=1) for x in recording.samples]
    summary = summarize(recording)
    found = {x.m: x for x in summary.cliffs if 2044 <= x.m <= 2064}
    assert {m: x.cause for m, x in found.items()} == dict.fromkeys(
        (2044, 2045, 2046, 2047, 2049, 2050, 2052, 2056), "alignment"
    )
    assert ("align2" in found[2044].kernel, "align1" in found[2047].kernel) == (True, True)
    text = terminal.render(summary).plain
    assert "Note: Another process had the GPU open." in text
    assert all(part in text for part in shown_on("sweeps.md").split("[...]\n"))


def test_smooth_curves_have_no_cliffs():
    assert [seed for seed in range(12) if summarize(on_a_smooth_curve(seed, points=30)).cliffs] == []


def test_every_view_shows_the_cliffs_and_keeps_names_as_text():
    recording = sweep(["2000:2080"], lambda *x: unaligned(*x) and unaligned(*x) | {"kernel": "<i>|old"})
    report = Report(recording, "last")
    text = terminal.render(report.summary).plain
    assert max(map(len, text.splitlines())) <= 80
    assert "70 cliffs among 81 shapes." in text
    assert " cliffs | ^^^" in text
    assert "Cause: alignment." in report.markdown()
    assert 'class="point c1"' in report.html()
    assert "<i>|old" not in report.html()
