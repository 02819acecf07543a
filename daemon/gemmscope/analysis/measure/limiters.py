"""A sample's limiter counters, corrected by its flags. The resident service uses this, so it needs no NumPy."""

from collections.abc import Mapping
from typing import Any

COUNTED = {"power": "power_limited_share", "thermal": "thermal_limited_share"}


def misbooked(thermal_flag: Any, thermal_share: Any) -> Any:
    """Return whether to use the flags instead of the counters: for one sample, or for arrays of them.

    NVIDIA's counters count thermal throttling as power throttling. Its flags tell the two apart.
    """
    return (thermal_flag == 1) & (thermal_share == 0)


def corrected(sample: Mapping[str, Any]) -> dict[str, Any]:
    """Return a sample's columns, with the shares that the analysis would use."""
    flags = sample.get("limiters") or ()
    if not misbooked("thermal" in flags, sample.get(COUNTED["thermal"])):
        return dict(sample)
    return {**sample, **{column: float(name in flags) for name, column in COUNTED.items()}}
