"""The part of a summary that is kept for the metrics."""

import time
from typing import Any

_ARM_KEYS = ("problem", "name", "time_us", "tflops", "core_mhz", "power_w")
_COMPARISON_KEYS = ("problem", "candidate", "verdict", "time_ratio")


def digest(summary: dict[str, Any] | None, device: str) -> dict[str, Any]:
    summary = summary or {"status": "failed", "arms": [], "comparisons": []}
    return {
        "finished_s": time.time(),
        "device": next((arm["device"] for arm in summary["arms"]), device),
        "done": summary["status"] == "done",
        "arms": [{key: arm[key] for key in _ARM_KEYS} for arm in summary["arms"]],
        "comparisons": [{key: entry[key] for key in _COMPARISON_KEYS} for entry in summary["comparisons"]],
    }
