"""Stand-ins for four AMD tools, chosen by the name that they are called by. Their times and errors are made up.

They take the real flags, refuse what the real ones refuse, and print the real formats on the real streams. They serve
where a test needs other releases, faults or a GPU's load; tests/amd/real runs the real tools.
FAKE_FAULT names a misbehaviour, FAKE_RELEASE=old an earlier release, and FAKE_LOAD a file that takes work to a GPU.
"""

import json
import os
import random
import sys
import time

FAULT, OLD = os.environ.get("FAKE_FAULT"), os.environ.get("FAKE_RELEASE") == "old"
BLAS_FLAGS = "-m -n -k -i -j -r --alpha --beta --batch_count --compute_type --initialization --solution_index --device"
BLAS_FLAGS += "".join(f" --ld{x} --stride_{x} --{x}_type" for x in "abcd")
TYPES = ("f64_r", "f32_r", "f16_r", "bf16_r")
# Under 1, as on a real GPU. At 1, noise would decide whether the driver's clock covers the gap.
SENSITIVITY = 0.99
NOISE = random.Random(0)


def out(text):
    print(text, flush=True)


def err(text):
    print(text, file=sys.stderr, flush=True)


def refuse(text, status=255):
    err(text)
    sys.exit(status)


def work(time_us, iterations, quiet=False):
    """The time as measured. Quiet data lets the clock rise."""
    mhz = 2100 if quiet else 1400
    time_us *= (1400 / mhz) ** SENSITIVITY * NOISE.uniform(1, 1.001)
    if path := os.environ.get("FAKE_LOAD"):
        with open(f"{path}.new", "w") as file:  # noqa: PTH123
            json.dump([mhz, time_us * iterations / 1e6], file)
        os.replace(f"{path}.new", path)  # noqa: PTH105
        while os.path.exists(path):  # noqa: PTH110
            time.sleep(0.01)
    return time_us


def options(arguments, valued, switches="", status=255):
    found, words = {}, iter(arguments)
    for word in words:
        if word not in f"{valued} {switches}".split():
            refuse(f"Option {word} is not defined", status)
        found[word] = word in switches.split() or next(words)
    return found


def blas(given, fills, computes):
    for flag, known in [("--initialization", fills), ("--compute_type", computes), ("--a_type", TYPES)]:
        if given[flag] not in known:
            refuse(f"Invalid value for {flag} {given[flag]}")
    m, n, k = (int(given[flag]) for flag in ("-m", "-n", "-k"))
    flop = 2 * m * n * k * int(given.get("--batch_count", 1))
    out("Query device success: there are 1 devices\nDevice ID 0 : AMD Instinct MI300X gfx942:sramecc+:xnack-")
    return flop, lambda slowness: work(
        slowness * (8.6 + flop / 5e8), int(given["-i"]) + int(given["-j"]), given["--initialization"] == "zero"
    )


def hipblaslt(arguments):
    valued = f"{BLAS_FLAGS} --transA --transB --algo_method --requested_solution"
    given = options(arguments, valued, "--print_kernel_info --verify -v")
    out("hipBLASLt version: 100100\nhipBLASLt git version: 0123abcd")
    fills = ["hpl", "rand_int", "trig_float", "special", "zero", *["norm_dist"] * (not OLD)]
    flop, timed = blas(given, fills, ("f32_r", "xf32_r", "f64_r"))
    slowness = {101: 1.0, 102: 1.3, 103: 0.5, 104: 1.1}  # 103 is quick because it is wrong
    indices = list(slowness)[: int(given.get("--requested_solution", 1))]
    if given.get("--algo_method") == "index" and "HIPBLASLT_TUNING_FILE" not in os.environ and FAULT != "unpinned":
        indices = [index for index in slowness if index == int(given["--solution_index"])]
    if FAULT == "fickle" and "--verify" not in given:
        indices = [102]
    if not indices or FAULT == "nothing":
        refuse("error: NO solution found! at testing_matmul.hpp:1", 0)
    out(f"Is supported {len(indices)} / Total solutions: {len(indices)}")
    blocks = []
    for place, index in enumerate(indices):
        us = timed(slowness[index])
        row = {name: given.get(f"--{name}", 1) for name in ("transA", "transB", "batch_count")}
        row |= {name: given[f"-{name}"] for name in "mnk"}
        row |= {
            name: given[f"--{name}"] for name in ("lda", "ldb", "ldc", "a_type", "b_type", "c_type", "compute_type")
        }
        row |= {"hipblaslt-Gflops": f"{flop / us / 1e3:g}", "us": f"{us:g}"}
        if "--verify" in given:
            error, atol, rtol = (0.4, "failed", "failed") if index == 103 else (2e-7, 1e-5, 0.01)
            row |= {"norm_error": error * int(row["batch_count"]), "atol": atol, "rtol": rtol}
        text = f"[{place}]:{','.join(row)}\n    {','.join(map(str, row.values()))}"
        if "--print_kernel_info" in given:
            text += f"\n    --Solution index: {index}\n    --Solution name:  Cijk_MT{index}_WGM1"
            text += f"\n    --kernel name:    Cijk_MT{index}"
        blocks.append((us, text))
        out(text)
    if len(blocks) > 1:
        out(f"Winner: \n{min(blocks)[1]}")


def rocblas(arguments):
    given = options(arguments, f"{BLAS_FLAGS} -f --transposeA --transposeB --algo -v")
    out("\nrocBLAS-commit-hash: 0123abcd\n\nTensile-commit-hash: 4567ef01\n")
    fills = ["hpl", "rand_int", "trig_float", "denorm", *["zero"] * (not OLD)]
    flop, timed = blas(given, fills, ("f32_r", "f64_r"))
    index = int(given["--solution_index"]) if given["-f"].endswith("_ex") and given.get("--algo") == "1" else 0
    slowness = {0: 1.0, 7: 1.5, -1140851892: 1.2}.get(max(index, 0) if OLD else index)
    if slowness is None and given.get("-v") == "1":
        refuse("  Actual: false (got rocblas_status_invalid_value instead of rocblas_status_success)", 1)
    if int(os.environ.get("TENSILE_DB", "0"), 0) & 0x8000:
        out(f"Running kernel: Cijk_Alik_Bljk_BBS_BH_MT{32 + index % 16}x16x256")
    us = timed(slowness) if slowness else 0.3  # the timed loop does not look at the calls' status
    batch = given.get("--batch_count", 1) if "strided" in given["-f"] else 1
    names = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,ldd,batch_count,cold_iters,hot_iters,rocblas-Gflops,us"
    flags = "--transposeA --transposeB -m -n -k --alpha --lda --beta --ldb --ldc --ldd"
    row = ",".join(given[x] for x in flags.split())
    row += f",{batch}, {given['-j']}, {given['-i']}, {flop / us / 1e3:g}, {us:g}"
    if given.get("-v") == "1":
        names += ",CPU-Gflops,CPU-us,norm_error_1"
        total = 0.0017 * int(batch) + 0.1 * (FAULT == "wrong")  # of one matrix
        row += f",20,11000,{'-nan' if given['--initialization'] == 'zero' else total}"
    out(f"{names}\n{row}")


def ck_instances(is_universal, split_k):
    """Name, time and largest error. Two share a name, as real ones do."""
    if not is_universal:
        name = "DeviceGemm_Xdl_CShuffle<Default, 64, 32, {}, 32> LoopScheduler: Default, PipelineVersion: v2"
        rows = (128, 90, None), (64, 75, None), (16, 30 if FAULT == "wrong" else 99, 7.5), (64, 63.4, None)
        return [(name.format(tile), us, error if FAULT == "wrong" else None) for tile, us, error in rows]
    times_us = {1: 21, 2: 12.5, 4: 8.2, 8: 7.1, 16: 6.5, 19: 6.3, 32: 5.9, 38: 6.1}
    name = "DeviceGemmXdlUniversal<KPadding, RCR> BlkSize: 128, BlkTile: 16x{}x64, Kpack: 8, KBatch {}"
    return [
        (name.format(tile, parts), times_us.get(parts, 9) * slowness, parts * 0.012 if parts > 2 else None)
        for tile, slowness in ((256, 1.4), (128, 1.0))
        for parts in ([split_k] if split_k > 0 else times_us)
    ]


def ck(arguments):
    is_universal, numbers = arguments[0] == "gemm_universal", [int(word) for word in arguments[1:]]
    if arguments[0] not in ("gemm", "gemm_universal") or len(numbers) not in ((13, 16) if is_universal else (12, 14)):
        refuse("arg1: tensor operation", 1)
    dtype, layout, verify, _, _, timing, m, n, k, stride_a, stride_b, stride_c, *rest = numbers
    if is_universal and (dtype == 0 or (dtype == 1 and layout > 1)):
        refuse("this data_type & layout is not implemented", 1)
    assert timing == 1 and stride_a >= (m if layout & 2 else k) and stride_b >= (k if layout & 1 else n)
    tensors = ("a_m_k", m, k, stride_a, layout & 2), ("b_k_n", k, n, stride_b, layout & 1), ("c_m_n", m, n, stride_c, 0)
    for name, rows, columns, stride, by_columns in tensors:
        strides = f"1, {stride}" if by_columns else f"{stride}, 1"
        out(f"{name}: dim 2, lengths {{{rows}, {columns}}}, strides {{{strides}}}")
    instances, lines = ck_instances(is_universal, rest[0]), []
    out(f"found {len(instances) + 1} instances\nDeviceGemmDl<256, 128> does not support this problem")
    for name, us, error in instances:
        us = work(us, sum(rest[is_universal:][:2]))
        lines.append((us, f"{us / 1e3:10g} ms, {2e-6 * m * n * k / us:g} TFlops, 1000 GB/s, {name}"))
        steps = [lambda: out(f"Perf: {lines[-1][1]}")]
        if verify and error:
            wrong = f"Error: Incorrect results! out[3] != ref[3]: 0.5 != 0.25\nmax err: {error:g}, number of errors: 9"
            steps.insert(0 if is_universal else 1, lambda wrong=wrong: err(f"{wrong}, 0.05% wrong values"))
        for step in steps:
            step()
        if FAULT == "crash" and verify and error:
            refuse("HIP runtime error: an illegal memory access was encountered", 1)
    best, _, parts = min(lines)[1].partition(", KBatch ")
    layouts = [("RowMajor", "ColumnMajor")[bool(layout & bit)] for bit in (2, 1)]
    out(
        f"Best Perf for datatype = {('f32', 'f16', 'bf16')[dtype]} ALayout =  {layouts[0]} BLayout =  {layouts[1]}"
        f" M = {m} N = {n} K = {k} StrideA = {stride_a} StrideB = {stride_b} StrideC = {stride_c}"
        f"{parts and f' KBatch = {parts}'} : {best.strip()}"
    )
    sys.exit(int(verify and any(error for *_, error in instances)))


def miopen(arguments):
    if arguments[0] not in ("conv", "convfp16", "convbfp16"):
        out("FAILED: Invalid Base Input Argument")
        sys.exit(0)
    out(" ".join(["MIOpenDriver", *arguments]))
    sizes = " ".join(f"--{x}_{axis}" for x in ("in", "fil", "pad", "conv_stride", "dilation") for axis in "dhw")
    rest = (
        "--in_layout --fil_layout --out_layout --spatial_dim --in_data --weights --dout_data -n -c -k -g -F -t -i -V -S"
    )
    given = options(arguments[1:], f"{sizes} {rest}", status=0)
    out("PRNG seed: 12345678")
    solvers = {"110": ("ConvHipImplicitGemmGroupWrwXdlops", 50690), "102": ("GemmWrwUniversal", 93505)}
    if FAULT == "inapplicable":  # the find-db's winner is passed over without a word
        del solvers["110"]
    pin = given.get("-S", "")
    if pin.isdigit() and pin not in solvers:
        out(f"Warning: Solution id ({pin}) is not reported by the library. Trying it anyway...")
        out("RunBackwardGPU() FAILED, rc = 0x30000")
        refuse(f"MIOpen Error: invalid solution id = INVALID_SOLVER_ID_{pin}", 3)
    number = next((x for x, (name, _) in solvers.items() if pin in (x, name)), next(iter(solvers)))
    name, time_us = solvers[number]
    if FAULT == "stale" and number == "110":  # the same solver runs, on its default settings
        invalid = f"Invalid config loaded from Perf Db: {name}: x. Performance may degrade."
        err(f"MIOpen(HIP): Warning [FindSolutionImpl] {invalid}")
        time_us *= 1.5
    if FAULT == "unnamed":
        number, name = "0", "UNKNOWN"
    direction = {"1": "Forward", "2": "Backward Data", "4": "Backward Weights"}[given["-F"]]
    if given["-t"] == "1":
        us = work(time_us, int(given["-i"]), given.get("--in_data") == "/dev/zero")
        out(f"MIOpen {direction} Conv. Algorithm: 5, Solution: {number}/{name}")
        out(f"GPU Kernel Time {direction} Conv. Elapsed: {us / 1e3:f} ms (average)")
    if given.get("-V", "1") == "1":
        verdict = "FAILED: 0.5 > 0.082" if FAULT == "wrong" else "Verifies OK on GPU reference (0.0003 < 0.082)"
        out(f"{' Convolution '.join([*direction.split(), ''][:2]).strip()} {verdict}")
        sys.exit(int(FAULT == "wrong"))


def main():
    name = sys.argv[0].rpartition("/")[2]
    if calls := os.environ.get("FAKE_CALLS"):
        seen = {key: x for key, x in os.environ.items() if key.endswith("_DEVICES") or key == "TENSILE_DB"}
        with open(calls, "a+") as file:  # noqa: PTH123
            file.seek(0)
            NOISE.seed(len(file.readlines()))  # other noise in each launch, and the same in each run of a test
            print(json.dumps({"program": sys.argv[0], "line": " ".join(sys.argv[1:]), "env": seen}), file=file)
    {"hipblaslt-bench": hipblaslt, "rocblas-bench": rocblas, "ckProfiler": ck, "MIOpenDriver": miopen}[name](
        sys.argv[1:]
    )


def install(folder):
    """Into the `bin` of that folder, as in a ROCm."""
    (folder / "bin").mkdir(parents=True)
    start = (
        f"import sys\nsys.path.append({__file__.rpartition('/')[0]!r})\nimport stand_in_tools\nstand_in_tools.main()\n"
    )
    for name in ("hipblaslt-bench", "rocblas-bench", "ckProfiler", "MIOpenDriver"):
        (folder / "bin" / name).write_text(f"#!{sys.executable} -IS\n{start}")
        (folder / "bin" / name).chmod(0o755)
    return folder
