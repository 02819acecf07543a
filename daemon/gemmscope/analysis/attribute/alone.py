"""One arm against what its card should do. With no other side there is no gap, so a cost is only ever a bound."""

import math
from dataclasses import dataclass

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute.limiter import active
from gemmscope.analysis.measure import sensitivity
from gemmscope.analysis.measure.arm import DRIVER, ON_CHIP, Arm
from gemmscope.analysis.measure.interval import mean
from gemmscope.model.summary import Cause

_OF_CLOCK = {Cause.HEAT, Cause.LIMITER, Cause.POWER_CAP, Cause.LOW_CLOCK}


@dataclass(frozen=True)
class Health:
    arm: Arm
    causes: list[Cause] | None  # what is abnormal, the most certain first; None without sensors
    limiters: dict[str, float]  # the abnormal ones, and their shares of the time
    clock_mhz: float | None
    under_top: float | None  # by that share of the top clock
    load: float | None  # the draw as a share of the limit, or of the default where the limit was not read
    lowered_limit: bool
    idle_share: float | None

    @property
    def at_limit(self) -> bool:
        return (self.load or 0.0) >= thresholds.CAPPED

    @property
    def at_top(self) -> bool:
        return _at_top(self.under_top)

    @property
    def clock_contradicted(self) -> bool:
        return self.clock_mhz is None and bool(self.arm.clock_sources)

    @property
    def doubtful_clock(self) -> bool:
        """Whether the clock was lower than healthy cards run with power to spare. It need not be shown abnormal."""
        spare = self.load is not None and self.load < thresholds.NEAR_LIMIT and "current" not in active(self.arm)
        return spare and 1 - (self.under_top or 0.0) < thresholds.NVIDIA_DOUBTFUL_CLOCK

    @property
    def may_wait(self) -> bool:
        """Whether, with no idle time recorded, a host that never rested fed a GPU that drew little."""
        queueing = (mean(self.arm.share("enqueue_ns")) or 0.0) > thresholds.HOST_QUEUEING
        return self.idle_share is None and queueing and (self.load or 1.0) < thresholds.LIGHT_LOAD

    @property
    def over_peak(self) -> bool:
        """Whether it was faster than the card can be, even at a clock above the one that its peak assumes."""
        card = self.arm.card
        boost = self.clock_mhz / card.peak_mhz if self.clock_mhz and card.peak_mhz else 1.0
        return (card.peak_share(self.arm.trials[0].problem, self.arm.time_ns) or 0.0) > max(1.0, boost)


def _at_top(under_top: float | None) -> bool:
    return under_top is not None and under_top <= thresholds.NVIDIA_CLOCK_STEP


def _under_top(clock_mhz: float | None, top_mhz: float | None) -> float | None:
    if not clock_mhz or not top_mhz or clock_mhz > top_mhz * (1 + thresholds.NVIDIA_DRIVER_NOISE):
        return None  # a top that the card exceeds is none
    return max(0.0, 1 - clock_mhz / top_mhz)


def _abnormal_limiters(arm: Arm, under_top: float | None) -> dict[str, float]:
    """Return the limiters that a healthy card does not report. A heavy load reaches those of power and current."""
    shares = {name: share for name, share in active(arm).items() if name not in ("power", "current")}
    if shares.get("hardware", 1.0) - shares.get("thermal", 0.0) < thresholds.LIMITER_SHARE:
        shares.pop("hardware", None)  # drivers report a thermal slowdown as a hardware one too
    # Clocks that were set to the top raise their flag as well.
    return {name: share for name, share in shares.items() if name == "thermal" or not _at_top(under_top)}


def _settled(arm: Arm) -> bool:
    """Return whether it worked for long enough that the driver's means describe the work."""
    least_s = thresholds.NVIDIA_CONTROLLER_S if arm.evidence.steady_loop else thresholds.NVIDIA_SETTLED_S
    return arm.on_gpu and arm.length_s >= least_s


def _idle_share(arm: Arm) -> float | None:
    """Return the share of the time in which the GPU waited, apart from a process's start-up."""
    timed = mean(arm.busy_share())
    if arm.evidence.steady_loop and timed is not None:
        return max(0.0, 1 - timed)
    if arm.evidence.traced:
        return None  # a tracer adds idle time of its own, so that alone is no fault
    sensed = arm.sensed("busy_share") if _settled(arm) else None
    shares = [] if sensed is None else [1 - sensed]
    start_up = thresholds.START_UP_S * 1e9 / arm.time_ns
    if arm.evidence.holds_start_up and timed is not None and 1 - timed - start_up > thresholds.MOSTLY_IDLE:
        shares.append(1 - timed)
    return max(shares, default=None)


def _clock_is_low(arm: Arm, load: float | None, idle_share: float | None) -> bool:
    """Return whether a busy GPU ran far under its top clock with power to spare. NVIDIA's power flag is no excuse."""
    top_mhz = arm.card.max_core_mhz
    busy = arm.evidence.steady_loop if idle_share is None else 1 - idle_share >= thresholds.GPU_BUSY
    if not (top_mhz and load and arm.clock_sources and busy and _settled(arm)) or "current" in active(arm):
        return False
    clock_mhz = max(map(arm.clock_mhz, arm.clock_sources))
    reached = arm.card.peak_share(arm.trials[0].problem, arm.time_ns) or 0.0
    share = clock_mhz / top_mhz
    if reached > math.exp(thresholds.NVIDIA_CLOCK_CONFLICT) * share or load > thresholds.POWER_AT_NO_CLOCK + share:
        return False  # no card does or draws that much at such a clock, so the reading is stuck
    if DRIVER not in arm.clock_sources and arm.sensed("core_mhz"):
        return False  # the sensors saw too few trials to vouch for the power
    most_load = load * (arm.most_sensed("power_w") or 1.0) / (arm.sensed("power_w") or 1.0)
    spare = load < thresholds.FAR_UNDER_LIMIT and most_load < thresholds.CAPPED  # an idle trial lowers the mean
    return share < thresholds.NVIDIA_LOW_CLOCK and spare


def _believed_mhz(arm: Arm) -> float | None:
    """Return its clock, unless that is too low for its throughput, or at the top though heat mostly held it down."""
    if not arm.clock_sources:
        return None
    clock_mhz, card = arm.clock_mhz(arm.clock_sources[0]), arm.card
    needed_mhz = min(1.0, card.peak_share(arm.trials[0].problem, arm.time_ns) or 0.0) * (card.peak_mhz or 0.0)
    unmoved = active(arm).get("thermal", 0.0) > 0.5 and _at_top(_under_top(clock_mhz, card.max_core_mhz))
    return None if unmoved or clock_mhz * (1 + thresholds.NVIDIA_DRIVER_NOISE) < needed_mhz else clock_mhz


def health(arm: Arm) -> Health:
    default_w, limit_w, power_w = arm.card.default_power_limit_w, arm.sensed("power_limit_w"), arm.sensed("power_w")
    clock_mhz = _believed_mhz(arm)
    under_top, idle_share = _under_top(clock_mhz, arm.card.max_core_mhz), _idle_share(arm)
    load = arm.load or (power_w / default_w if power_w and default_w else None)
    lowered = bool(limit_w and default_w and limit_w < thresholds.LOWERED_LIMIT * default_w)
    limiters = _abnormal_limiters(arm, under_top)
    # At the top clock a cap holds nothing back, unless the driver's reading hides a lower one.
    unhindered = _at_top(under_top) and arm.clock_sources[0] == ON_CHIP
    seen = {
        Cause.HEAT: "thermal" in limiters,
        Cause.LIMITER: bool(limiters.keys() - {"thermal"}),
        Cause.POWER_CAP: lowered and (load or 0.0) >= thresholds.CAPPED and not unhindered,
        Cause.LOW_CLOCK: not limiters and bool(clock_mhz) and _clock_is_low(arm, load, idle_share),
        Cause.HOST: (idle_share or 0.0) > thresholds.MOSTLY_IDLE,
        Cause.NEIGHBOUR: (arm.sensed("other_processes") or 0.0) >= thresholds.NEIGHBOUR_STEP,
    }
    causes = [cause for cause, shown in seen.items() if shown]
    has_sensors = any(arm.sensed(name) is not None for name in ("power_w", "core_mhz", "limited"))
    return Health(
        arm, causes if causes or has_sensors else None, limiters, clock_mhz, under_top, load, lowered, idle_share
    )


def abnormal(arm: Arm) -> list[Cause] | None:
    return health(arm).causes


def _room_to_top(state: Health) -> float:
    if state.under_top is None:
        return math.inf
    bias = thresholds.NVIDIA_DRIVER_BIAS if state.arm.clock_sources[0] == DRIVER else 0.0
    return bias - math.log1p(-state.under_top)


def _room_to_limit(state: Health) -> float:
    """Return the log of the most that the clock could rise before the default limit holds it, as on a healthy card."""
    arm = state.arm
    default_w, power_w, temp_c = arm.card.default_power_limit_w, arm.sensed("power_w"), arm.sensed("temp_c")
    if not (default_w and power_w) or ("thermal" in state.limiters and temp_c is None):
        return math.inf
    limit_w = arm.sensed("power_limit_w") or default_w
    room = thresholds.MOST_CLOCK_PER_POWER * math.log(max(default_w, limit_w) / min(power_w, limit_w))
    if temp_c and "thermal" in state.limiters:  # a cooler chip also gets more clock from the same power
        room += thresholds.NVIDIA_MOST_CLOCK_PER_C * max(0.0, temp_c - thresholds.NVIDIA_COOL_C)
    return room


def most_clock_cost(state: Health) -> float | None:
    """Return the log of the most that an abnormal clock can have stretched the time. None if nothing bounds it."""
    if not state.clock_mhz or not _OF_CLOCK.intersection(state.causes or ()):
        return None
    if math.isinf(room := min(_room_to_top(state), _room_to_limit(state))):
        return None
    source, clock = state.arm.clock_sources[0], math.log(state.clock_mhz)
    slope = sensitivity.slope(state.arm.points(source), source == ON_CHIP)
    return room * sensitivity.between([slope] if slope else [], clock, clock + room, guess=1.0, bends=False).high
