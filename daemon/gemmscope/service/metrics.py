"""The service's state as Prometheus metrics. An unknown value is left out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import msgspec
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from gemmscope.analysis.episodes.cutter import RECOVERED_NS
from gemmscope.analysis.measure.limiters import corrected
from gemmscope.model.episode import Episode
from gemmscope.service.config import CAUSES

_LIMITERS = ("power", "thermal", "current", "clock_setting", "hardware")
# column: (metric, factor to base units, help)
_GPU = {
    "core_mhz": ("gpu_core_clock_hertz", 1e6, "The driver's core clock"),
    "core_min_mhz": ("gpu_slowest_chiplet_clock_hertz", 1e6, "The lowest clock among the chiplets"),
    "mem_mhz": ("gpu_memory_clock_hertz", 1e6, "The memory clock"),
    "power_w": ("gpu_power_watts", 1, "The fastest power reading"),
    "power_limit_w": ("gpu_power_limit_watts", 1, "The power limit"),
    "temp_c": ("gpu_temperature_celsius", 1, "The hotspot, or else the core"),
    "power_limited_share": ("gpu_power_limited_ratio", 1, "The recent share of time limited by power"),
    "thermal_limited_share": ("gpu_thermal_limited_ratio", 1, "The recent share of time limited by heat"),
    "other_processes": ("gpu_processes", 1, "Processes on the GPU, our own worker included"),
}
_HOST = {
    "cpu_share": ("host_cpu_ratio", 1, "The busy share of the host's processors"),
    "memory_share": ("host_memory_ratio", 1, "The used share of the host's memory"),
}
_ARM = {
    "time_us": ("arm_time_seconds", 1e-6, "One GEMM's time in the experiment's last run"),
    "tflops": ("arm_flops", 1e12, "Operations a second in the experiment's last run"),
    "core_mhz": ("arm_core_clock_hertz", 1e6, "The clock in the experiment's last run"),
    "power_w": ("arm_power_watts", 1, "The power in the experiment's last run"),
}

Rows = Iterable[tuple[dict[str, str], float | None]]
State = Mapping[str, Any]


def _metric(name: str, text: str, rows: Rows, factor: float = 1) -> Metric:
    counter = name.endswith("_total")
    metric = Metric(f"gemmscope_{name.removesuffix('_total')}", text, "counter" if counter else "gauge")
    for labels, value in rows:
        if value is not None:
            metric.add_sample(f"gemmscope_{name}", labels, value * factor)
    return metric


def _sensors(status: State) -> Iterator[Metric]:
    gpus = [({"device": gpu["device"]}, gpu, corrected(gpu["sample"] or {})) for gpu in status["gpus"]]
    about = ((at | {"name": gpu["name"] or "", "source": gpu["source"]}, 1) for at, gpu, _ in gpus)
    yield _metric("gpu_info", "The GPU's name, and the source of its readings", about)
    yield _metric("gpu_up", "Whether the GPU gives readings", ((at, gpu["up"]) for at, gpu, _ in gpus))
    for column, (name, factor, text) in _GPU.items():
        yield _metric(name, text, ((at, sample.get(column)) for at, _, sample in gpus), factor)
    known = [(at, sample["limiters"]) for at, _, sample in gpus if sample.get("limiters") is not None]
    active = ((at | {"limiter": name}, name in limiters) for at, limiters in known for name in _LIMITERS)
    yield _metric("gpu_limiter_active", "Whether this limiter is reported", active)
    for column, (name, factor, text) in _HOST.items():
        yield _metric(name, text, [({}, (status["host"] or {}).get(column))], factor)


def _episodes(status: State) -> Iterator[Metric]:
    episodes = (msgspec.convert(x, Episode) for x in status["episodes"] if x["abnormal"])
    now = {(x.device, cause) for x in episodes for cause in x.faults_since(x.end_ns - RECOVERED_NS)}
    raised = {(x["device"], x["cause"]): x["count"] for x in status["abnormal_episodes"]}
    each = [({"device": x["device"], "cause": cause}, (x["device"], cause)) for x in status["gpus"] for cause in CAUSES]
    yield _metric(
        "gpu_abnormal", "Whether this cause has recently held the GPU back", ((at, x in now) for at, x in each)
    )
    counts = ((at, raised.get(key, 0)) for at, key in each)
    yield _metric("gpu_abnormal_episodes_total", "Abnormal episodes with this cause", counts)


def _results(results: Sequence[State]) -> Iterator[Metric]:
    runs = [
        ({"experiment": x["name"], "device": x["device"], "configured": str(x["configured"]).lower()}, x)
        for x in results
    ]
    ends = ((at, x["finished_s"]) for at, x in runs)
    yield _metric("last_run_timestamp_seconds", "When the experiment last ended", ends)
    yield _metric("last_run_success", "Whether it then ran to its end", ((at, x["done"]) for at, x in runs))
    arms = [(at | {"problem": x["problem"], "arm": x["name"]}, x) for at, result in runs for x in result["arms"]]
    for key, (name, factor, text) in _ARM.items():
        yield _metric(name, text, ((at, arm[key]) for at, arm in arms), factor)
    pairs = [(at | {"problem": x["problem"], "arm": x["candidate"]}, x) for at, run in runs for x in run["comparisons"]]
    ratios = ((at, entry["time_ratio"]["value"]) for at, entry in pairs)
    yield _metric("arm_time_ratio", "The arm's time divided by the baseline's", ratios)
    verdicts = ((at | {"verdict": x["verdict"]}, 1) for at, x in pairs)
    yield _metric("arm_verdict_info", "The verdict on that ratio", verdicts)


def _own(status: State) -> Iterator[Metric]:
    mqtt, sampling = status["mqtt"] or {}, status["sampling"]
    for name, text, value in (
        ("healthy", "Whether sampling is alive and the store can be written", status["healthy"]),
        ("paused", "Whether the service has released the driver", status["state"] == "paused"),
        ("replay", "Whether the readings come from a recording", status["replay"]),
        ("sampling_lag_seconds", "How overdue the slowest source is", sampling["lag_s"]),
        ("loop_lag_seconds", "How late the service's event loop last ran", sampling["loop_lag_s"]),
        ("damaged_chunks", "Stored chunks of samples that cannot be read", status["store"].get("damaged_chunks")),
        ("mqtt_connected", "Whether the broker is connected", mqtt.get("connected")),
        ("mqtt_pending_samples", "Samples that wait for the broker", mqtt.get("pending")),
        ("mqtt_sent_samples_total", "Samples that the broker has acknowledged", mqtt.get("sent")),
        ("mqtt_dropped_notices_total", "Events and replies that were dropped", mqtt.get("notices_dropped")),
        ("mqtt_unsent_summaries", "Summaries in the outbox", mqtt.get("unsent_summaries")),
    ):
        yield _metric(name, text, [({}, value)])
    stages = (({"stage": stage}, (status[stage] or {}).get("dropped")) for stage in ("sampling", "store", "mqtt"))
    yield _metric("dropped_samples_total", "Samples lost from a full queue", stages)
    states = Counter(job["state"] for job in status["jobs"])
    yield _metric("jobs", "Jobs in the queue", (({"state": state}, states[state]) for state in ("queued", "running")))
    ends = (({"status": end}, status["finished"].get(end, 0)) for end in ("done", "failed", "interrupted", "cancelled"))
    yield _metric("finished_jobs_total", "Jobs that have ended", ends)


def exposition(status: State, results: Sequence[State]) -> bytes:
    metrics = [*ProcessCollector(registry=None).collect(), *_sensors(status), *_episodes(status)]
    metrics += [*_results(results), *_own(status)]
    return generate_latest(SimpleNamespace(collect=lambda: [metric for metric in metrics if metric.samples]))
