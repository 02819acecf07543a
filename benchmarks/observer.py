"""What watching a GPU costs: the whole service beside its peers, and what it takes from the GEMMs that it watches.

    python benchmarks/observer.py [cost] [slowdown]

Needs one NVIDIA GPU, Mosquitto, and the Python that has PyTorch. nvitop and Zeus take part if they are installed.
"""

import contextlib
import importlib.util
import itertools
import json
import math
import os
import signal
import statistics
import sys
import tempfile
import time
import urllib.request
from bisect import bisect_left
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
PERIOD_S = 0.01
SETTLE_S, COST_S = 8, 40
LONGEST_S = 300  # ends a peer whose parent has died
FIELDS = "timestamp,clocks.sm,clocks.mem,power.draw,temperature.gpu,clocks_event_reasons.active"
# Of each load: the GEMM's size, the length of a block, and the blocks on each side.
LOADS = {"BF16 8192³ on ones": (8192, 0.5, 20), "eager loop of BF16 64³": (64, 0.16, 160)}


def bare_loop():
    """The same fields as nvidia-smi reads. Prints each change of the clock or the power."""
    import pynvml

    pynvml.nvmlInit()
    gpu, last = pynvml.nvmlDeviceGetHandleByIndex(0), None
    for _ in range(round(LONGEST_S / PERIOD_S)):
        time.sleep(PERIOD_S - time.monotonic() % PERIOD_S)
        power_w = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_POWER_INSTANT])[0].value.uiVal / 1000
        now = pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM), power_w
        pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM)
        pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)
        pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        if now != last:
            print(json.dumps({"t_ns": time.time_ns(), "core_mhz": now[0], "power_w": now[1]}), flush=True)
        last = now


def nvitop():
    from nvitop import Device, ResourceMetricCollector

    ResourceMetricCollector([Device(0)], interval=PERIOD_S).activate("benchmark")
    time.sleep(LONGEST_S)


def zeus():
    from zeus.monitor.power import PowerMonitor

    monitor = PowerMonitor([0], update_period=PERIOD_S)
    time.sleep(LONGEST_S)
    monitor.stop()


def gemm_us(matrix, seconds):
    import torch

    count, began_s, chunk = 0, time.perf_counter(), 10 if len(matrix) > 1000 else 200
    while time.perf_counter() - began_s < seconds:
        for _ in range(chunk):
            torch.nn.functional.linear(matrix, matrix)
        torch.cuda.synchronize()
        count += chunk
    return 1e6 * (time.perf_counter() - began_s) / count


def family(process):
    return [process, *process.children(recursive=True)]


def cpu_s(process):
    return sum(sum(each.cpu_times()[:2]) for each in family(process))


def seen_share(changes, samples, name):
    """Of the values that the bare loop saw, those that the service read while they stood."""
    values = [next(group) for _, group in itertools.groupby(changes, lambda change: change[name])]
    times_ns, slack_ns = [sample.t_ns for sample in samples], 2e9 * PERIOD_S
    seen = 0
    for value, following in itertools.pairwise(values):
        first, last = (
            bisect_left(times_ns, value["t_ns"] - slack_ns),
            bisect_left(times_ns, following["t_ns"] + slack_ns),
        )
        seen += any(getattr(sample, name) == value[name] for sample in samples[first:last])
    return f"{seen} of {len(values) - 1} ({seen / (len(values) - 1):.1%})"


@contextlib.contextmanager
def peers(folder):
    commands = {"nvidia-smi -lms 10": ["nvidia-smi", "-i", "0", f"--query-gpu={FIELDS}", "--format=csv", "-lms", "10"]}
    names = ["bare_loop", *filter(importlib.util.find_spec, ("nvitop", "zeus"))]
    commands |= {name: [sys.executable, __file__, name] for name in names}
    started = {}
    try:
        for name, command in commands.items():
            with (folder / name).open("w") as output:
                started[name] = psutil.Popen(command, stdout=output, start_new_session=True)
        yield started
    finally:
        for process in started.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def cost(service, folder):
    import torch

    from gemmscope.service.channel import ask
    from gemmscope.store.background import Background

    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)  # keeps clock and power moving
    with peers(folder) as started:
        gemm_us(matrix, SETTLE_S)
        observers = {"gemmscope serve": service} | {name: x for name, x in started.items() if x.poll() is None}
        from_ns, before_s = time.time_ns(), {name: cpu_s(x) for name, x in observers.items()}
        gemm_us(matrix, COST_S)
        to_ns = time.time_ns()
        for name, process in observers.items():
            share = (cpu_s(process) - before_s[name]) / ((to_ns - from_ns) / 1e9)
            resident_mb = sum(each.memory_info().rss for each in family(process)) / 1e6
            print(f"{name:20} {share:6.2%} of a core, {resident_mb:4.0f} MB", flush=True)
    ask("flush")
    samples = list(Background(folder / "home", create=False).between(from_ns - 10**9, to_ns + 10**9))
    changes = [json.loads(line) for line in (folder / "bare_loop").read_text().splitlines()[:-1]]
    changes = [change for change in changes if from_ns < change["t_ns"] < to_ns - 10**9]
    for name in ("core_mhz", "power_w"):
        print(f"updates of {name} seen: {seen_share(changes, samples, name)}")
    print("MQTT:", ask("status")["mqtt"], flush=True)


def slowdown(service, _):
    """A stopped process is no observer. It catches up when it goes on, which counts against it."""
    import torch
    from scipy.special import stdtrit

    for name, (size, block_s, blocks) in LOADS.items():
        matrix, gaps = torch.ones(size, size, device="cuda", dtype=torch.bfloat16), []
        gemm_us(matrix, 2)
        for _ in range(blocks // 2):
            gap = 0.0
            for watched in (True, False, False, True) if len(gaps) % 2 else (False, True, True, False):
                service.send_signal(signal.SIGCONT if watched else signal.SIGSTOP)
                gap += math.log(gemm_us(matrix, block_s)) * (0.5 if watched else -0.5)
            gaps.append(gap)
        service.send_signal(signal.SIGCONT)
        mean, half = statistics.fmean(gaps), stdtrit(len(gaps) - 1, 0.975) * statistics.stdev(gaps) / len(gaps) ** 0.5
        print(f"{name}: {mean:+.3%} ({mean - half:+.3%} to {mean + half:+.3%})", flush=True)


def main(stages):
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/service")]
    from rig import Broker, Service, free_port

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["GEMMSCOPE_HOME"] = str(folder / "home")
        broker, service = Broker(folder), Service(folder)
        broker.start()
        try:
            service.start(mqtt={"port": broker.port}, metrics={"port": (port := free_port())})
            for page in ("", "metrics"):  # a visit must leave nothing behind
                urllib.request.urlopen(f"http://127.0.0.1:{port}/{page}").read()
            for stage in stages:
                stage(psutil.Process(service.process.pid), folder)
        finally:
            if service.process:
                service.process.kill()
            broker.stop()


if __name__ == "__main__":
    if peer := {"bare_loop": bare_loop, "nvitop": nvitop, "zeus": zeus}.get(sys.argv[-1]):
        peer()
    else:
        main([{"cost": cost, "slowdown": slowdown}[name] for name in sys.argv[1:] or ("cost", "slowdown")])
