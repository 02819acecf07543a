"""`inspect`: what it says of files, how they differ, the tuning files that we write, and experiments from logs."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from commands import gemmscope, on_linux
from gemmscope.cli.inspect import inspect
from gemmscope.experiment.spec.file import ProblemSpec, from_file
from gemmscope.external import tool_files
from gemmscope.external.records import Record
from gemmscope.external.tools import hipblaslt_override, rocblas_override, tunableop
from gemmscope.model.errors import InputError

OWN = Path(__file__).parent / "tool_files"
LOG = (OWN / "hipblaslt.log").read_text()
PIN = Record("hipblaslt", 1024, 1034, 5120, "fp32", "T", "N", solution="140215")
OVERRIDE = hipblaslt_override.text("0a1b2c3d4e", [PIN])


@pytest.fixture
def shown(capsys, tmp_path, monkeypatch):
    """Saves the texts as files named by their keywords, and inspects them after the paths."""
    monkeypatch.chdir(tmp_path)

    def run(*paths, as_json=False, experiment=None, timezone=None, **texts):
        for name, text in texts.items():
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        inspect([*paths, *map(Path, texts)], experiment, timezone, as_json)
        out = capsys.readouterr().out
        return json.loads(out) if as_json else " ".join(out.split())

    return run


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("ckprofiler-gemm.txt", ["usable: 60.00 µs", '"Best Perf", at 50.00 µs, is one that FAILED', "Xdl<128, 64>"]),
        ("ckprofiler-universal.txt", ["usable: 6.500 µs", "1 of 3 failed", "Kpack: 8, KBatch 16"]),
        ("hipblaslt-bench.txt", ["usable: 9.750 µs", '"Winner", at 7.250 µs', "solution 70413", "device Large GPU"]),
        ("hipblaslt.log", ["4 calls on 3 problems. problem calls solution fp32 8192×1034×5120 T,N 1 140215"]),
        ("miopen.log", ["config of ConvHipImplicitGemmGroupWrwXdlops for 64-222-222-3x3-3-224-224-512"]),
        ("kernel_trace.csv", ["98% of their 73.50 µs went to Cijk_MT64"]),
        ("counter_collection.csv", ["4 80000 Cijk_MT64", "sum over its XCDs"]),
        ("norm-error-only.txt", ["Its norm error is 4.1e-07"]),
        ("real-rocblas-bench-batch.txt", ["Time: 1963 µs", "Its norm error is 0.0023 a matrix"]),
        ("real-hipblaslt-bench-wrong.txt", ["0.022 a matrix, on which the tool gives no verdict", "revision (empty),"]),
        ("real-hipblaslt-mask-160.log", ["3 calls on 2 problems. problem calls solution fp16 512×32×7168 T,N 2 1078"]),
        ("real-rocblas-layer-1.log", ["does not say what ran; with ROCBLAS_LAYER=2 and 2>&1, each"]),
        ("real-rocblas-layer-2.log", ["2 problems. problem", "rocBLAS said: One or more problem overrides failed"]),
    ],
)
def test_the_answer(name, said, shown):
    text = shown(OWN / name)
    assert [words for words in said if words not in text] == []


def test_an_impossible_rate_is_not_crowned(shown):
    text = (OWN / "hipblaslt-bench.txt").read_text().replace(",12.5,", ",0.125,")
    assert "usable: 9.750 µs" in shown(out=text)
    assert "An impossible rate (3020 TFLOP/s)" in shown(out=text)
    assert "impossible" not in shown(out=text.replace("gfx942", "gfx950"))


def test_case_2_from_logs_that_windows_saved(shown):
    slow = LOG.replace("140215", "140220").replace("\n", "\r\n").encode("utf-16")
    differences = shown(fast=LOG, slow=slow, other=(OWN / "cublaslt.log").read_text(), as_json=True)["differences"]
    assert [(x["m"], x["solutions"]) for x in differences] == [
        (m, [["140215"], ["140220"], None]) for m in (8192, 1024)
    ]
    assert shown(fast=LOG, slow=slow).startswith(
        "The solution differs on 2 of 3 shared problems. problem fast slow fp32 8192×1034×5120 T,N 140215 140220"
    )


def test_a_log_that_says_less_does_not_differ(shown):
    calls = "".join(line for line in LOG.splitlines(keepends=True) if "function" not in line)
    assert shown(a=LOG, b=calls).startswith("The solution is the same on all 3 shared problems.")
    pins = hipblaslt_override.text("0a1b", [replace(PIN, dtype="fp32", solution="140220")])
    assert shown(a=LOG, b=pins).startswith("The solution differs on the one shared problem")


def test_the_same_solution_in_more_time(shown):
    paths = [OWN / f"same-solution-{side}.txt" for side in "ab"]
    [difference] = shown(*paths, as_json=True)["differences"]
    assert (difference["times_us"], difference["solutions"]) == ([4210, 5830], [["GemmFwdRest"]] * 2)
    assert difference["time_ratio"] == pytest.approx(5830 / 4210)
    a, b = (path.read_text() for path in paths)
    assert "b is 38.5% slower than a, on the same solution: GemmFwdRest" in shown(a=a, b=b)
    assert "a takes 27.8% less time than b" in shown(b=b, a=a)
    assert "c is 38.5% slower than a" in shown(a=a, b=a, c=b)
    near = a.replace("4.21", "4.31")
    assert shown(a=a, b=near, as_json=True)["differences"] == []
    assert "The times are within 5% on the one shared problem with times." in shown(a=a, b=near)
    [swapped] = shown(a=a, b=near.replace("Rest", "1x1"), as_json=True)["differences"]
    assert swapped["time_ratio"] == pytest.approx(431 / 421)


def test_times_without_solutions_are_compared_beside_their_clocks(shown):
    header, row = (OWN / "rows-one-header.csv").read_text().splitlines()[:2]
    a, b = (
        f"{header},lowest-avg-freq,avg-MCLK\n{row.replace('1402.5', time_us)},{mhz},1300\n"
        for time_us, mhz in (("1400", 1900), ("2100", 1270))
    )
    [difference] = shown(a=a, b=b, as_json=True)["differences"]
    assert (difference["time_ratio"], difference["core_mhz"]) == (1.5, [1900, 1270])
    assert (
        "b is 50.0% slower than a. The files do not show whether the same solution ran."
        " a, 1400 µs, core 1900 MHz, memory 1300 MHz b, 2100 µs, core 1270 MHz"
    ) in shown(a=a, b=b)


def test_a_wrong_result_lends_its_time_to_no_comparison(shown):
    a = (OWN / "hipblaslt-bench.txt").read_text()
    assert shown(a=a, b=a.replace(",7.25,", ",3.25,"), as_json=True)["differences"] == []


def trace(*kernels):
    rows = (f"{kernel},1000,{1000 + time_ns},{grid}\n" for kernel, time_ns, grid in kernels)
    return "Kernel_Name,Start_Timestamp,End_Timestamp,Grid_Size\n" + "".join(rows)


@pytest.mark.parametrize("others", [[], [("fill", 1500, 64)]])
def test_one_kernel_of_a_trace_is_slower(shown, others):
    a, b = trace(("gemm", 10000, 256), *others), trace(("gemm", 30000, 256), *others)
    [difference] = shown(a=a, b=b, as_json=True)["differences"]
    assert (difference["kernels"], difference["time_ratio"]) == ([["gemm"], ["gemm"]], 3)
    assert "gemm, grid 256 b is 200.0% slower than a, on a kernel of the same name." in shown(a=a, b=b)
    assert shown(a=a, b=trace(("gemm", 30000, 768), *others), as_json=True)["differences"] == []


def test_convolutions_without_commands_are_told_apart(shown):
    a, b = ((OWN / f"miopen-no-command-{side}.txt").read_text() for side in "ab")
    for texts in ({"a": a, "b": b}, {"a": a.partition("stats")[0], "b": b.partition("stats")[0]}):
        assert shown(**texts, as_json=True)["differences"] == []
        assert "do not name the solutions of any shared problem" in shown(**texts)
    assert shown(a=a, b=a.replace("0.61", "1.22"), as_json=True)["differences"][0]["time_ratio"] == 2


def test_rocblas_logs_differ_by_kernel(shown):
    log = (OWN / "rocblas.log").read_text()
    [difference] = shown(a=log, b=log.replace("MT64x64", "MT96x96"), as_json=True)["differences"]
    assert difference["kernels"] == [["Cijk_Ailk_Bjlk_SB_MT64x64x16"], ["Cijk_Ailk_Bjlk_SB_MT96x96x16"]]


def test_an_override_file_suits_both_of_hipblaslts_parsers(shown):
    version, *rest = hipblaslt_override.text("0a1b2c3d4e", [PIN, replace(PIN, m=8)]).splitlines()
    headers, rows = ([line.split(",") for line in rest[at::2]] for at in (0, 1))
    assert version == "Git Version: 0a1b2c3d4e"
    for header, row, m in zip(headers, rows, ("1024", "8"), strict=True):
        wanted = ["T", "N", "1", m, "1034", "5120", "f32_r", "f32_r", "f32_r", "f32_r", "140215"]
        assert len(row) == 37 and [row[at] for at in (0, 1, 3, 4, 5, 6, 17, 18, 19, 21, 34)] == wanted
        names = ["transA", "transB", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type", "compute_type"]
        assert [cell for name, cell in zip(header, row, strict=True) if name in [*names, "solution_index"]] == wanted
    assert "No formatting error" in shown(pins=OVERRIDE)
    with pytest.raises(ValueError, match="solution index"):
        hipblaslt_override.text("0a1b", [replace(PIN, solution="algoId=3")])


def test_types_are_spelt_for_each_release(shown):
    def rows(text):
        """The types of each row, and whether it stands under a header, as ROCm 7 needs."""
        lines = [line.split(",") for line in text.splitlines()]
        return [(x[17], x[18], x[21], above[0] == "transA") for above, x in itertools.pairwise(lines) if x[0] == "T"]

    tf32 = hipblaslt_override.text("0a1b", [replace(PIN, dtype="tf32")])
    assert rows(tf32) == [("f32_r", "f32_r", "xf32_r", True), ("f32_r", "f32_r", "f32_r", False)]
    for types in ("f8_r/bf8_r/bf16_r/f32_r", "f8_fnuz_r/bf8_fnuz_r/bf16_r/f32_r"):
        fp8 = hipblaslt_override.text("0a1b", [replace(PIN, types=types)])
        assert rows(fp8) == [("f8_r", "bf8_r", "f32_r", True), ("f8_fnuz_r", "bf8_fnuz_r", "f32_r", True)]
    assert shown(tf32=tf32, fp8=fp8).count("No formatting error") == 2


def test_rocblas_and_tunableop_files_are_written_as_they_are_read():
    for name, write in (
        ("rocblas-override.csv", lambda found: rocblas_override.text(found.records)),
        ("tunableop.csv", lambda found: tunableop.text(found.facts, found.records)),
    ):
        assert write(tool_files.read(OWN / name, print)) == (OWN / name).read_text()


@pytest.mark.parametrize(
    ("release", "library", "row", "has_tf32"),
    [
        ("2.6.0", "hipblaslt", "tn_1024_1034_5120,Gemm_Hipblaslt_TN_140215", False),
        ("2.6.0", "rocblas", "tn_1024_1034_5120,Gemm_Rocblas_140215", False),
        ("2.7.1", "hipblaslt", "tn_1024_1034_5120_ld_5120_5120_1024,Gemm_Hipblaslt_140215", False),
        ("2.10.0", "hipblaslt", "tn_1024_1034_5120_ld_5120_5120_1024,Gemm_Hipblaslt_140215", True),
    ],
)
def test_a_tunableop_row_is_that_of_its_pytorch(release, library, row, has_tf32):
    validators = {"PT_VERSION": release}
    assert tunableop.text(validators, [replace(PIN, library=library)]).endswith(f"\nGemmTunableOp_float_TN,{row},0\n")
    assert (tunableop.objection(validators, "tf32") is None) == has_tf32


VERSION, HEADER, ROW = OVERRIDE.splitlines(keepends=True)
ROCBLAS = (OWN / "rocblas-override.csv").read_text()


def typed(operands, compute):
    cells = ROW.split(",")
    cells[17:22] = [operands] * 4 + [compute]
    return VERSION + HEADER + ",".join(cells)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (HEADER + ROW, "whole file is ignored: its first line must be"),
        ("\n" + OVERRIDE, "the version is on line 2"),
        (OVERRIDE.replace("4e\n", "4e \n"), "none after the revision"),
        (OVERRIDE.encode("utf-16"), "whole file is ignored: it is saved as UTF-16"),
        (OVERRIDE.replace("\n", "\r\n"), "ignored on Linux"),
        (OVERRIDE + ROW.replace("1024", "8"), "Line 4 is ignored by ROCm 7: the line before it is not a header"),
        (VERSION + ROW, "Line 2 is ignored by ROCm 7"),
        (OVERRIDE.replace(",m,n,", ",M,N,"), "ROCm 7: its header does not hold"),
        ((OWN / "hipblaslt-override.txt").read_text(), "ROCm 6.4: it has 11 fields"),
        (OVERRIDE.replace("140215", "0"), "Line 3 is ignored: its index is 0"),
        (typed("f32_r", "c_f32_r"), "of a type; write f32_r. problem"),
        (typed("f32_r", "c_f32_r"), "what it used. Line 3 is ignored by ROCm 6.4: compute_type"),
        (typed("f32_r", "xf32_r"), "ignored by ROCm 6.4: compute_type is 'xf32_r'"),
        (typed("f32_r", "c_xf32_r"), "ignored by ROCm 7: compute_type is 'c_xf32_r'"),
        (typed("f64_r", "c_f64_r"), "Line 3 is ignored: compute_type is 'c_f64_r'"),
        (typed("f8_fnuz_r", "f32_r"), "ignored by ROCm 6.4: a_type is 'f8_fnuz_r'"),
        (typed("f8_r", "f32_r"), "ignored by ROCm 7 on an MI300"),
        (typed("f8_r", "f32_r").replace("140215,0", "140215,gfx942:xnack-"), "ROCm 7: it names the OCP kind"),
        (OVERRIDE.replace("T,N,", "T, N,"), "takes for T"),
        (ROCBLAS.replace(",4321", ",-20"), "its index is negative. For all releases, write 10."),
        (ROCBLAS.replace(",4321", ",-9"), "It warns only if no row is left"),
        (ROCBLAS.replace(",4321", ",4321,7"), "it has 16 fields"),
        (ROCBLAS.replace("f32_r", "fp32"), "compute_type is 'fp32'"),
        (ROCBLAS.replace("\nN", "\n  N"), "takes for T"),
        (ROCBLAS.replace(",300,100,", ",3e2,100,"), "M is not a whole number"),
        (ROCBLAS.replace(",", ";"), "bare commas"),
        (OVERRIDE.replace(",", ";"), "bare commas"),
        ((OWN / "tunableop.csv").read_text().replace(",", ";"), "bare commas"),
        ("GemmTunableOp_Half_TN,tn_8_9_10\n", "still to be tuned. problem fp16 8×9×10 T,N"),
        ((OWN / "tunableop.csv").read_text().encode("utf-8-sig"), "byte order mark"),
    ],
)
def test_why_a_library_would_ignore_it(text, reason, shown):
    assert reason in shown(pins=text)
    assert "No formatting error" not in shown(pins=text)


def test_an_experiment_has_the_heaviest_shapes_and_says_what_it_left_out(shown):
    call = LOG.splitlines(keepends=True)[0]
    log = "".join(call.replace("-n 1034", f"-n {n}") for n in [*range(1, 11), *[3] * 9])
    log += call.replace("f32_r", "i8_r").replace("-n 1034", "-n 18")
    said = shown(log=log, experiment=Path("out.yaml"))
    assert "8 of 11 shapes, 79.0% of the work" in said
    assert "1 of 11 shapes, 18.0% of the work: 'int8' is not a supported type" in said
    assert "2 of 11 shapes, 3.0% of the work: lighter" in said
    problems = from_file(Path("out.yaml")).problem
    assert [problem.n for problem in problems] == [3, 10, 9, 8, 7, 6, 5, 4]
    assert problems[0] == ProblemSpec(m=1024, n=3, k=5120, dtype="fp32", trans_a="T")
    with pytest.raises(InputError, match="exists"):
        shown(log=log, experiment=Path("log"))
    assert Path("log").read_text() == log
    with pytest.raises(InputError, match="no file gives sizes"):
        shown(OWN / "miopen.log", experiment=Path("none.yaml"))


def test_a_monitors_log_in_a_zone(shown):
    log = "timestamp, index, clocks.current.sm [MHz]\n"
    log += "".join(f"2031/02/03 04:05:0{at}.000, 0, {mhz} MHz\n" for at, mhz in enumerate((1400, 1800)))
    assert "2 samples min mean max core_mhz 1400 1600 1800" in shown(log=log)
    utc, east = (shown(log=log, timezone=zone, as_json=True)["files"][0]["samples"][0] for zone in ("UTC", "+02:00"))
    assert (utc["t_ns"] - east["t_ns"], utc["core_mhz"]) == (7200 * 10**9, 1400)


def test_a_log_without_times_shows_none(shown):
    [file] = shown(log="index, clocks.sm\n0, 1400\n0, 1800\n", as_json=True)["files"]
    assert [(x["t_ns"], x["core_mhz"]) for x in file["samples"]] == [(None, 1400), (None, 1800)]


def test_an_unknown_file_is_named(shown, tmp_path):
    files = shown(OWN / "hipblaslt.log", junk=bytes(range(256)), as_json=True)["files"]
    assert [file["format"] for file in files] == ["hipblaslt-log", "unknown"]
    with pytest.raises(InputError, match="No such file"):
        shown(Path("absent"))
    assert "junk: unknown format" in gemmscope("inspect", tmp_path / "junk", status=2).stderr


@on_linux
def test_the_command_loads_nothing_for_measuring_and_reads_a_pipe(tmp_path):
    absent = ("fcntl", "grp", "pwd", "resource", "termios", "scipy", "psutil", "pynvml", "asyncio")
    start = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from gemmscope.cli.main import main; exit(main())"
    )
    command = [sys.executable, "-c", start, "inspect", "/dev/stdin", "--json", "--experiment", tmp_path / "out.yaml"]
    done = subprocess.run(command, input=LOG, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    [file] = json.loads(done.stdout)["files"]
    keys = ("m", "n", "k", "solution", "time_us", "correct")
    assert ([file["records"][0][key] for key in keys], file["samples"]) == (
        [1024, 1034, 5120, "140215", None, None],
        [],
    )
