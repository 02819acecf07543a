"""A card's default power limit, top clock and peaks: as its driver reports them, or else looked up by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gemmscope.model.recording import Problem
from gemmscope.model.run_meta import DeviceInfo

AMD, NVIDIA = "amd", "nvidia"
_VENDORS = {AMD: r"amd|radeon|instinct|rocm", NVIDIA: r"nvidia|nvml|dcgm|geforce|tesla"}
_TYPES = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
_MOST_W, _MOST_MHZ = 5_000, 10_000


@dataclass(frozen=True)
class Ratings:
    default_power_limit_w: float | None = None
    max_core_mhz: float | None = None
    peak_tflops: Mapping[str, float] = field(default_factory=dict)  # dense, by type
    peak_mhz: float | None = None  # the clock that the peaks assume, on a card that can run above it
    limit_by_name: bool = True  # the default limit is that of most such cards, and this board's may differ
    vendor: str | None = None
    controller_s: float | None = None  # over which it holds its mean draw at the limit; only where we have measured it

    def peak_share(self, problem: Problem, time_ns: float) -> float | None:
        peak_tflops = self.peak_tflops.get(problem.dtype or "")
        return problem.flop / time_ns / 1e3 / peak_tflops if problem.flop and peak_tflops else None


def _peaks(*tflops: float | None) -> dict[str, float]:
    return {dtype: peak for dtype, peak in zip(_TYPES, tflops, strict=True) if peak}


# The vendors' published figures; docs/rules.md names the documents. A card that comes with two limits has none here.
_MI250_DIE = _peaks(45.3, 45.3, None, 181.0, 181.0, None)
_MI300X = _peaks(163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9)
_A100 = _peaks(19.5, 19.5, 156, 312, 312, None)
_HOPPER_SXM = _peaks(67, 67, 494.5, 989.5, 989.5, 1979)
_HOPPER_NVL = _peaks(60, 60, 417.5, 835.5, 835.5, 1670.5)
_BY_NAME = {
    "MI210|MI250": Ratings(None, 1700, _MI250_DIE),
    "MI250X": Ratings(None, 1700, _peaks(47.9, 47.9, None, 191.5, 191.5, None)),
    "MI250X ?/ ?MI250": Ratings(None, 1700),
    "MI300A": Ratings(None, 2100, _peaks(122.6, 122.6, 490.3, 980.6, 980.6, 1961.2)),
    "MI300X": Ratings(750, 2100, _MI300X),
    "MI300X VF": Ratings(750, 2100),  # a virtual function may be the whole card, or a part
    "MI325X": Ratings(1000, 2100, _MI300X),
    "MI350X": Ratings(1000, 2200, _peaks(72.1, 144.2, None, 2309.6, 2309.6, 4614)),
    "MI355X": Ratings(1400, 2400, _peaks(78.6, 157.3, None, 2516.6, 2516.6, 5033.2)),
    "RX 7900 XTX": Ratings(None, None, _peaks(None, None, None, 122.9, 122.9, None), 2500),
    "A100-SXM4-[48]0GB": Ratings(400, 1410, _A100),
    "A100-PCIE-40GB": Ratings(250, 1410, _A100),
    "A100 80GB PCIe": Ratings(300, 1410, _A100),
    "H100 80GB HBM3|H200": Ratings(700, 1980, _HOPPER_SXM, 1830, controller_s=1.0),
    "H100 PCIe": Ratings(350, None, _peaks(51, 51, 378, 756.5, 756.5, 1513)),
    "H100 NVL": Ratings(400, 1785, _HOPPER_NVL),
    "H200 NVL": Ratings(600, None, _HOPPER_NVL),
    "B200": Ratings(1000, None, _peaks(None, None, None, 2250, 2250, 4500)),
    "L40S": Ratings(350, None, _peaks(None, 91.6, 183, 362.05, 362.05, 733)),
    "RTX 4090": Ratings(None, None, _peaks(None, 82.6, None, 165.2, 165.2, 330.3), 2520),  # summing in FP32
}


def _by_name(name: str) -> Ratings:
    """Return the entry for exactly that model. Any other suffix, such as MIG's, may mean another card."""
    model = " ".join(re.sub(r"(?i)\b(amd|instinct|radeon|oam|nvidia|geforce)\b", "", name).split())
    return next((entry for pattern, entry in _BY_NAME.items() if re.fullmatch(pattern, model, re.I)), Ratings())


def controller_s(name: str | None) -> float | None:
    return _by_name(name or "").controller_s


def _plausible(value: float | None, most: float) -> float | None:
    return value if value and 1 <= value < most else None


def ratings(device: str | None, name: str | None, recorded: Sequence[DeviceInfo]) -> Ratings:
    """Return the ratings of the device that an arm's trials name."""
    entries = [x for x in recorded if x.device == device] or [x for x in recorded if None in (x.device, device)]
    own = len(entries) == 1 and (entries[0].name == name or None in (entries[0].name, name))
    info = entries[0] if own else DeviceInfo()
    name = name or info.name or ""
    usual, default_w = _by_name(name), _plausible(info.default_power_limit_w, _MOST_W)
    vendors = [vendor for vendor, signs in _VENDORS.items() if re.search(signs, f"{name} {info.telemetry}", re.I)]
    return replace(
        usual,
        default_power_limit_w=default_w or usual.default_power_limit_w,
        max_core_mhz=_plausible(info.max_core_mhz, _MOST_MHZ) or usual.max_core_mhz,
        peak_tflops={} if info.partition else usual.peak_tflops,
        limit_by_name=default_w is None,
        vendor=vendors[0] if len(vendors) == 1 else None,
    )
