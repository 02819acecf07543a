"""Each profiler's format reads to the right events, and what cannot be read is refused with its cause."""

import gzip
import json
import subprocess
import sys

import pytest

from commands import ROOT, as_json, json_in_process
from gemmscope.external import traces
from gemmscope.external.traces import limits, packed
from gemmscope.model.errors import InputError
from gemmscope.model.trace import Gpu
from gemmscope.report import inspect as report
from gemmscope.workflows import inspect as workflow
from trace_makers import (
    BASE_NS,
    COLLECTIVE,
    GEMM,
    MAKERS,
    STEPS_NS,
    kernel,
    nsys_tables,
    rocpd,
    span,
    sqlite,
    torch_json,
    work,
)

OWN = ROOT / "tests/trace_files"
SAMPLES = ROOT.parent / "shared/samples/traces"
with_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="other people's traces are not in ../shared/samples")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    return lambda content: traces.read_trace(saved(content))


def events(trace):
    names = [trace.launches[at].name for at in trace.launch]
    return list(zip(names, trace.stream.tolist(), trace.start_ns.tolist(), trace.end_ns.tolist(), strict=True))


def inspected(*paths):
    return workflow.inspect(paths, None, pytest.fail)


def said(*paths):
    return " ".join(" ".join(report.lines(inspected(*paths), [])).split())


@pytest.mark.parametrize("format", MAKERS)
def test_every_format_gives_the_same_program(read, format):
    trace, is_csv = read(MAKERS[format]()), format == "rocprofv3-kernel-trace"
    origin_ns = BASE_NS if format in ("torch-profiler", "nsys-sqlite") else 0
    assert (trace.format, trace.is_unix_time, set(trace.device)) == (format, bool(origin_ns), {2})
    assert events(trace) == [
        ("Memcpy HtoD" if name == "copy" else name, stream, origin_ns + start_ns, origin_ns + end_ns)
        for _, name, stream, _, start_ns, end_ns in work()
        if name != "copy" or not is_csv
    ]
    assert [x[:4] for x in trace.launches[-2:]] == [
        (GEMM, "kernel", (480, 1, 1), (256, 1, 1)),
        (COLLECTIVE, "collective", (480, 1, 1), (256, 1, 1)),
    ]
    steps = [("step", 2, origin_ns + x + 100_000, origin_ns + x + 400_000) for x in STEPS_NS]
    assert trace.marks == ([] if is_csv else steps)


@pytest.mark.parametrize(
    ("format", "gpu", "problem"),
    [
        ("torch-profiler", Gpu("AMD Instinct MI300X", "amd", None, 304), "bf16 3072×1920×1536 T,N"),
        ("rocprofv3-json", Gpu("AMD Instinct MI300X", "amd", "0000:75:00.0", 304), None),
        ("rocpd", Gpu("AMD Instinct MI300X", "amd", "0000:75:00.0", 304), None),
        ("rocprofv3-kernel-trace", Gpu(vendor="amd"), None),
        ("nsys-sqlite", Gpu("NVIDIA H200", "nvidia", "0000:75:00.0", 132), "3072×1920×1536 T,N"),
    ],
)
def test_the_gpu_and_the_problem_where_the_format_has_them(read, format, gpu, problem):
    trace = read(MAKERS[format]())
    assert trace.gpus == {2: gpu}
    assert [x.problem.label for x in trace.launches if x.problem] == ([problem] if problem else [])


def test_rocpd_of_schema_4(read):
    assert events(read(rocpd("agent_absolute_index"))) == events(read(rocpd()))


def test_a_range_of_roctx_is_a_mark_without_hips_calls(read):
    content = json.loads(MAKERS["rocprofv3-json"]())
    buffers = content["rocprofiler-sdk-tool"][0]["buffer_records"]
    for at, dispatch in enumerate(buffers["kernel_dispatch"]):
        dispatch["correlation_id"]["internal"] = 1 + at // 2
    buffers["hip_api"] = []
    assert [x.start_ns for x in read(json.dumps(content)).marks] == [x + 120_000 for x in STEPS_NS]


def test_a_whole_graph_of_nsys_is_work_and_not_idle_time(read):
    tables = nsys_tables()
    tables["CUPTI_ACTIVITY_KIND_GRAPH_TRACE"] = tables.pop("CUPTI_ACTIVITY_KIND_KERNEL")
    del tables["TARGET_INFO_CUDA_DEVICE"]
    trace = read(sqlite(tables))
    assert (len(trace), trace.launches[1].name, trace.launches[1].in_graph) == (6, "CUDA graph", True)
    assert "--cuda-graph-trace=node" in trace.notes[0]
    assert trace.gpus == {0: Gpu(vendor="nvidia")}  # nothing says which GPU the process calls 0


@pytest.mark.parametrize("format", ["torch-profiler", "rocprofv3-json"])
@pytest.mark.parametrize("chunk_bytes", [1, 37, 700])
def test_json_reads_the_same_wherever_it_is_divided(read, monkeypatch, format, chunk_bytes):
    text = json.dumps(json.loads(MAKERS[format]()), indent=1).replace('"step"', r'"a \"}, {[\\"')
    whole = read(text)
    monkeypatch.setattr(packed, "CHUNK_BYTES", chunk_bytes)
    divided = read(gzip.compress(text.encode()))
    assert events(divided) == events(whole)
    assert (divided.launches, divided.marks, divided.gpus) == (whole.launches, whole.marks, whole.gpus)
    assert whole.marks[0].name == 'a "}, {[\\'


def gemm_of(read, name, dims, strides, types=("float",) * 3, kernel_name="sgemm"):
    inputs = {"Input_Dims": dims, "Input_Strides": strides, "Input_type": types}
    op = span("cpu_op", name, 1, 5, External_id=3, **inputs)
    return read(torch_json([op, kernel(kernel_name, 10, 1, External_id=3)])).launches[0]


@pytest.mark.parametrize(
    ("name", "dims", "strides", "label"),
    [
        ("aten::mm", [[5, 7], [7, 9]], [[7, 1], [9, 1]], "fp32 9×5×7 N,N"),
        ("aten::mm", [[5, 7], [7, 9]], [[1, 5], [9, 1]], "fp32 9×5×7 N,T"),
        ("aten::mm", [[5, 7], [7, 9]], [[16, 1], [1, 8]], "fp32 9×5×7 T,N lda 8 ldb 16"),
        ("aten::mm", [[1, 7], [7, 9]], [[7, 1], [1, 7]], "fp32 9×1×7 T,N"),
        ("aten::mm", [[5, 7], [7, 9]], None, "fp32 9×5×7"),
        ("aten::addmm", [[9], [5, 7], [7, 9], []], [[1], [7, 1], [1, 7], []], "fp32 9×5×7 T,N"),
        ("aten::bmm", [[3, 5, 7], [3, 7, 9]], [[35, 7, 1], [63, 9, 1]], "fp32 9×5×7 N,N batch 3"),
        ("aten::mm", [[5, 7], [8, 9]], None, None),
        ("aten::add", [[5, 7], [7, 9]], None, None),
    ],
)
def test_the_gemm_that_an_operator_asks_for(read, name, dims, strides, label):
    problem = gemm_of(read, name, dims, strides).problem
    assert (problem and problem.label) == label


def test_a_gemms_helper_has_its_operator_and_not_its_flop(read):
    launch = gemm_of(read, "aten::mm", [[5, 7], [7, 9]], None, kernel_name="void splitKreduce_kernel<32, 16>(int)")
    assert launch[4:8] == ("aten::mm", "5×7, 7×9", "fp32, fp32", None)


def test_an_external_id_that_repeats_the_correlation_names_no_operator(read):
    host = [
        span("cpu_op", "aten::linear", 10, 20, External_id=1),
        span("cpu_op", "aten::t", 11, 1, External_id=2),
        span("cpu_op", "aten::relu", 15, 10, tid=2, External_id=3),
        span("cuda_runtime", "cudaLaunchKernel", 20, 1, correlation=2),
    ]
    assert read(torch_json([*host, kernel("k", 50, 1, 2, External_id=2)])).launches[0].operator == "aten::linear"


def test_a_trace_of_pytorch_1_8(read):
    at_us = 1614800519473220
    inputs = {"Input_dims": [[5, 7], [7, 9]], "Input_type": ["c10::Half"] * 2}
    old = [
        span("Operator", "ProfilerStep#3", at_us, 90, "1"),
        span("Operator", "aten::mm", at_us + 5, 20, "1", **inputs),
        span("Runtime", "cudaLaunchKernel", at_us + 10, 2, "1", correlation=4),
        span("Kernel", "volta_sgemm_128x64_tn", at_us + 99, 8, "stream 7", 0, device=0, stream=7, correlation=4),
        span("Memset", "Memset \1", at_us + 200, 0, "stream 7", 0, bandwidth=float("inf")),
    ]
    trace = read(json.dumps({"traceEvents": old}).replace("Infinity", "inf").replace("\\u0001", "\1"))
    assert trace.is_unix_time
    assert trace.launches[0].problem.label == "fp16 9×5×7 T,N"
    assert [x.kind for x in trace.launches] == ["kernel", "memset"]
    assert trace.marks == [("ProfilerStep#3", 0, (at_us + 99) * 1000, (at_us + 107) * 1000)]


def test_a_graphs_kernels_take_no_operator_and_a_grid_may_be_on_the_call(read):
    host = [
        span("cpu_op", "aten::add", 0, 30, External_id=9),
        span("cuda_runtime", "hipGraphLaunch", 10, 1, correlation=1),
        span("cuda_runtime", "hipLaunchKernel", 20, 1, correlation=2, grid=[512, 1, 1], block=[256, 1, 1]),
    ]
    trace = read(torch_json([*host, kernel("a", 50, 1, 1), kernel("b", 51, 1, 1), kernel("c", 60, 1, 2)]))
    assert [(x.name, x.in_graph, x.operator, x.grid) for x in trace.launches] == [
        ("a", True, None, None),
        ("b", True, None, None),
        ("c", False, "aten::add", (512, 1, 1)),
    ]


def test_a_step_takes_in_the_backward_thread_and_a_loader_marks_nothing(read):
    ranges = [span("user_annotation", "step", 0, 30), span("user_annotation", "load", 0, 30, tid=3)]
    calls = [span("cuda_runtime", "cudaLaunchKernel", 10 * at, 1, tid=at, correlation=at) for at in (1, 2)]
    own = span("gpu_user_annotation", "step", 100, 5, 7, 0)
    kernels = [kernel("forward", 100, 5, 1), kernel("backward", 110, 9, 2)]
    assert read(torch_json([*ranges, *calls, own, *kernels])).marks == [("step", 0, 100_000, 119_000)]
    assert read(torch_json([own, *kernels])).marks == [("step", 0, 100_000, 105_000)]


def test_a_zero_is_a_missed_time_unless_the_trace_starts_there(read):
    assert read(torch_json([kernel("k", 0, 5), kernel("k", 9, 5)])).start_ns.tolist() == [0, 9000]
    trace = read(torch_json([kernel("k", 0, 7e12), kernel("k", 7e12, 5), kernel("k", 7e12, -1), kernel("k", 1e300, 1)]))
    assert (len(trace), trace.notes) == (1, ["Left out GPU events without a usable time: 3."])


def test_a_bare_list_of_events_with_a_byte_order_mark(read):
    assert read(json.dumps([kernel("k", 1, 2.5)]).encode("utf-8-sig")).duration_ns.tolist() == [2500]


@pytest.mark.parametrize(
    ("name", "format", "calls", "time_us"),
    [
        ("kineto.json", "torch-profiler", 3, 47.9),
        ("rocprofv3-results.json", "rocprofv3-json", 2, 210.2),
        ("rocprofv3-stats.csv", "rocprof-stats", 40, 211),
        ("rocprof-v1.csv", "rocprof-v1", 3, 402.1),
        ("nsys-kern-sum.csv", "nsys-kernel-summary", 100, 439.5),
        ("torch-profiler-table.txt", "torch-profiler-table", 200, 420),
    ],
)
def test_inspect_gives_the_heaviest_kernel_first(name, format, calls, time_us):
    (contents,) = inspected(OWN / name).files
    first, trace = contents.records[0], traces.read_trace(OWN / name)
    assert (contents.format, first.calls, first.time_us) == (format, calls, time_us)
    assert (trace.format, trace.launches[0].name) == (format, first.kernel)
    assert first.kernel.startswith("ampere_bf16") or first.kernel == GEMM


@pytest.mark.parametrize("path", sorted(OWN.iterdir()), ids=lambda path: path.name)
def test_every_record_in_json_has_a_kernel_a_time_and_calls(path):
    records = json_in_process("inspect", path)["files"][0]["records"]
    assert records and all(x["kernel"] and x["time_us"] > 0 and x["calls"] > 0 for x in records)


def test_the_times_of_small_files():
    assert traces.read_trace(OWN / "rocprofv3-results.json").duration_ns.tolist() == [211_000, 209_400]
    assert traces.read_trace(OWN / "nsys-kern-sum.csv").totals == [(0, 100, 440, 439.5), (1, 100, 60, 59.9)]
    assert traces.read_trace(OWN / "rocprofv3-stats.csv").totals == [(0, 40, 211, None), (1, 40, 20, None)]
    assert traces.read_trace(OWN / "rocprof-v1.csv").launches[0].grid == (192, 1, 1)


def test_inspect_shows_shapes_throughput_and_idle_time(saved):
    text = said(saved(MAKERS["torch-profiler"]()))
    assert "2 211.0 422.0 85.87 Tensile 128×96×64 TN aten::mm bf16 3072×1920×1536 T,N" in text
    assert "GPU 2 (AMD Instinct MI300X) idle for 55.4% of 1.300 ms" in text  # the two streams overlap
    assert "calls mean µs total µs kernel 40 211.0" in said(OWN / "rocprofv3-stats.csv")


def test_the_command_and_its_experiment(tmp_path):
    (record,) = as_json("inspect", OWN / "kineto.json", "--experiment", tmp_path / "x.yaml")["files"][0]["records"]
    assert (record["kernel"], record["time_us"], record["calls"]) == (GEMM, 47.9, 3)
    assert "{m: 3072, n: 1920, k: 1536, dtype: bf16, trans_a: T, trans_b: N}" in (tmp_path / "x.yaml").read_text()


def test_two_traces_differ_by_problem_and_by_kernel(saved):
    text = MAKERS["torch-profiler"]().decode()
    other = text.replace("MT128x96", "MT64x64").replace("211.0", "422.0").replace('"dur": 100.0', '"dur": 150.0')
    first, bare = saved(text, "a"), saved(text.replace("Input Dims", "Lost"), "c")
    found = {x.subject.label: x.time_ratio for x in inspected(first, saved(other, "b")).comparison.differences}
    assert found == {"bf16 3072×1920×1536 T,N": 2, f"{COLLECTIVE}, grid 480×1×1": 1.5, "": None}
    assert inspected(first, bare).comparison.differences == []


TORCH_TABLE = """loading
[rank0]:          Name    Self CPU     CPU total     Self CUDA    # of Calls
[rank0]: -------------  ----------  ------------  ------------  ------------
[rank0]: ProfilerStep*     0.000us       0.000us       2.100s              2
[rank0]:       forward     0.000us       0.000us       2.100s              2
[rank0]:       forward     1.000ms       9.000ms      0.000us              2
[rank0]:      aten::mm     1.000ms       2.000ms       1.500s             10
[rank0]: void gemm<...     0.000us       0.000us       1.000s              6
[rank0]: void gemm<...     0.000us       0.000us    500.000ms              4
[rank0]:   Memcpy HtoD     0.000us       0.000us    100.000ms              1
[rank0]: Self CUDA time total: 2.000s
"""
NSYS_TABLE = """ ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ms)  Instances  Avg (ms)  Med (ms)  Name
 --------  ---------------  ---------  --------  --------  ---------------
    100.0       1,500.0000      1,000    1.5000    1.4000  void k<4, 2>(int)
"""


def test_torchs_table_counts_no_time_twice(read):
    trace = read(TORCH_TABLE)
    assert ([x.name for x in trace.launches], trace.totals) == (["void gemm<..."], [(0, 10, 150_000, None)])
    assert "truncated names are equal" in trace.notes[0] and "80% of the GPU's time" in trace.notes[1]
    assert read((TORCH_TABLE * 2).encode("utf-16")).totals == trace.totals


@pytest.mark.parametrize("table", [NSYS_TABLE, NSYS_TABLE.rstrip()], ids=["whole", "no last line end"])
def test_the_table_that_nsys_prints(read, table):
    trace = read(table)
    assert (trace.launches[0].name, trace.totals) == ("void k<4, 2>(int)", [(0, 1000, 1500, 1400)])


def test_a_table_from_a_spreadsheet_or_a_terminal(read):
    rows = ["Name;Calls;TotalDurationNs", "\x1b[32mk\x1b[0m;2;8\xa0440\xa0000", "Total;2;8440000", ""]
    trace = read("\r\n".join(rows))
    assert ([x.name for x in trace.launches], trace.totals) == (["k"], [(0, 2, 4220, None)])


TORCH = MAKERS["torch-profiler"]()
ENDLESS = "CREATE VIEW kernels AS WITH RECURSIVE r(x) AS (SELECT 1 UNION ALL SELECT x FROM r) SELECT "
ENDLESS += ", ".join(f"x AS {name}_{axis}" for name in ("grid", "workgroup") for axis in "xyz")
ENDLESS += ", x start, x 'end', x stream_id, x pid, x stack_id, x name, x agent_abs_index FROM r WHERE x = 0"
REFUSED = {
    "the file is empty": b"",
    "not a trace": b'{"name": "a package"}',
    "cut short: the JSON stops after 900 bytes": TORCH[:900],
    "cut short: the gzip stream has no end": gzip.compress(TORCH)[:-30],
    "the gzip stream is damaged": gzip.compress(TORCH)[:-8] + bytes(8),
    "cut short: 1,024 of": MAKERS["nsys-sqlite"]()[:1024],
    "JSON is malformed": TORCH + TORCH,
    r"not as the profiler writes it: .*traceEvents\[\].ts": torch_json([kernel("k", "soon", 1)]),
    "the trace has no events": torch_json([]),
    "a CPU-only trace: none of its 1 events .* ProfilerActivity.CUDA": torch_json([span("cpu_op", "aten::mm", 1, 2)]),
    "none of its 1 GPU events has a usable time": torch_json([kernel("k", 5, None)]),
    "beyond 64 bits": torch_json([kernel("k", 1, 1, 2**63)]),
    "no GPU work; record it with rocprofv3 --kernel-trace": b'{"rocprofiler-sdk-tool": [{}]}',
    "no GPU work; record it with nsys profile": sqlite({"StringIds": [{"id": 1, "value": "main"}]}),
    "lists no kernel.*CPU-only": "Name  Self CPU  CPU total  # of Calls\nmm  1us  2us  3\n",
    "no row can be read.*Spreadsheets round": "Kernel_Name,Start_Timestamp,End_Timestamp\nk,2E+09,2E+09\n",
    "not a trace. gemmscope reads": "Names  Self CPU  CPU total  # of Calls\nmm  1us  2us  3\n",
    "API calls": "Name,Calls,TotalDurationNs\nhipMemcpy,3,900\nKERNEL_DISPATCH,3,900\n",
    "nested more than 64 deep": b'{"traceEvents": ' + b"[" * 64,
    "more than 256 GPUs": torch_json([kernel("k", 1, 1, device=at) for at in range(257)]),
    "its views take more work": sqlite({"rocpd_x": [{"id": 1}]}, ENDLESS),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(saved, cause):
    with pytest.raises(InputError, match=rf"trace: .*({cause})"):
        traces.read_trace(saved(REFUSED[cause]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("trace.json", b"", "the file is empty"),
        ("results.db", b"", "the file is empty"),
        ("trace.json.gz", gzip.compress(b""), "the file is empty"),
        ("trace.json.gz", gzip.compress(TORCH)[:12], "cut short"),
        ("results.db.gz", gzip.compress(rocpd()), "unpack this file"),
        ("kernel_trace.csv.gz", gzip.compress(MAKERS["rocprofv3-kernel-trace"]()), "unpack this file"),
    ],
    ids=range(6),
)
@pytest.mark.parametrize("reader", [inspected, traces.read_trace])
def test_inspect_and_diff_give_the_same_cause(saved, reader, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        reader(saved(content, name))


@pytest.mark.parametrize(
    ("limit", "value", "content", "cause"),
    [
        ("FILE_BYTES", 1000, TORCH, "larger than .* MiB, the limit"),
        ("FILE_BYTES", 1000, gzip.compress(TORCH), "once unpacked"),
        ("VALUE_BYTES", 1000, b'{"traceEvents": [{"name": "' + b"x" * 2000, "no event ends within"),
        ("VALUE_BYTES", 1000, gzip.compress(b'{"traceEvents": [' + b"{}," * 10**5), "over 200 times its size"),
        ("EVENTS", 5, TORCH, "more than 5 GPU events"),
        ("EVENTS", 5, MAKERS["rocpd"](), "more than 5 GPU events"),
        ("LAUNCHES", 2, TORCH, "more than 2 distinct launches"),
    ],
    ids=range(7),
)
def test_the_limits(read, monkeypatch, limit, value, content, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=cause):
        read(content)


def test_the_manual_states_the_limits():
    text = (ROOT / "docs/trace-formats.md").read_text()
    figures = [f"{limits.FILE_BYTES >> 30} GiB", f"{limits.VALUE_BYTES >> 20} MiB", f"{limits.PACKING_RATIO} times"]
    figures += [f"| {x:,}" for x in (limits.NESTING, limits.EVENTS, limits.LAUNCHES, limits.GPUS)]
    assert [figure for figure in figures if figure not in text] == []


def test_a_folder_gives_one_format_and_what_is_damaged(saved, tmp_path):
    kept = [saved(rocpd(), "1.db"), saved(rocpd()[:600], "2.db"), saved("", "3.json")]
    others = [saved(MAKERS[format](), format) for format in ("rocprofv3-json", "rocprofv3-kernel-trace")]
    saved("timestamp, clocks.sm [MHz]\n", "log.csv"), saved("binary", "report.nsys-rep")
    assert traces.traces_in(tmp_path) == kept
    assert all(map(traces.is_trace, others))
    with pytest.raises(InputError, match="nsys export --type sqlite"):
        traces.read_trace(tmp_path / "report.nsys-rep")


def test_our_own_files_and_other_tools_are_no_traces():
    paths = [*ROOT.glob("tests/formats/**/*"), *ROOT.glob("tests/tool_files/*"), *ROOT.glob("tests/monitor_files/*")]
    assert [path.name for path in paths if traces.is_trace(path)] == ["kernel_trace.csv"]


def test_telling_the_format_loads_no_numpy():
    code = "import sys, gemmscope.external.tool_files, gemmscope.model.trace; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@with_samples
@pytest.mark.parametrize(
    ("name", "calls", "total_us", "within_us"),
    [
        ("bert-h100.json.gz", 60, 307.2, 0.05),
        ("bert-mi300x.json.gz", 60, 388.3, 0.05),
        ("graph-decode-mi300x.json.gz", 555, 9765.4, 0.05),
        ("gpu-only-mi210.json.gz", 562, 5343.4, 0.05),
        ("rocprofv3-mi350x.json.gz", 43_915, 4_441_741, 0.5),
        ("train-mi250-rocm6.2.json.gz", 14, 110.9, 0.05),
        ("alexnet-a100-2023.json.gz", 79, 10_692, 0.5),
        ("nsys-2gpu-before.sqlite", 4010, 535_201, 0.5),
        ("nsys-2gpu-after.sqlite", 3587, 488_835, 0.5),
    ],
)
def test_other_peoples_traces(name, calls, total_us, within_us):
    records = inspected(SAMPLES / name).files[0].records
    assert sum(x.calls for x in records) == calls
    assert sum(x.details["total_us"] for x in records) == pytest.approx(total_us, abs=within_us)


@with_samples
def test_bert_has_the_same_four_gemms_on_both_vendors():
    found = inspected(SAMPLES / "bert-h100.json.gz", SAMPLES / "bert-mi300x.json.gz").comparison.differences
    sizes = ("30522×141×512", "512×141×512", "2048×141×512", "512×141×2048")
    assert [x.subject.label for x in found if x.subject.problem.m and x.time_ratio] == [f"bf16 {x} T,N" for x in sizes]
