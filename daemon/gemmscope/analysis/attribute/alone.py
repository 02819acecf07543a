"""Judges one arm against what its card should do. With no other side, a cost is only ever an upper bound."""

import math
from dataclasses import dataclass

from gemmscope.analysis import thresholds
from gemmscope.analysis.attribute import card_rules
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
        return card_rules.at_top(self.under_top)

    @property
    def clock_contradicted(self) -> bool:
        return self.clock_mhz is None and bool(self.arm.clock_sources)

    @property
    def doubtful_clock(self) -> bool:
        """Whether the clock was below that of healthy cards with power to spare, which alone is not a fault."""
        spare = self.load is not None and self.load < thresholds.NEAR_LIMIT and "current" not in active(self.arm)
        return spare and 1 - (self.under_top or 0.0) < thresholds.NVIDIA_DOUBTFUL_CLOCK

    @property
    def may_wait(self) -> bool:
        """Whether the GPU may have waited: no idle time was recorded, the host was always busy, and power was low."""
        queueing = (mean(self.arm.share("enqueue_ns")) or 0.0) > thresholds.HOST_QUEUEING
        return self.idle_share is None and queueing and (self.load or 1.0) < thresholds.LIGHT_LOAD

    @property
    def over_peak(self) -> bool:
        """Whether it was faster than the card can be, even at a clock above the one that its peak assumes."""
        card = self.arm.card
        boost = self.clock_mhz / card.peak_mhz if self.clock_mhz and card.peak_mhz else 1.0
        return (card.peak_share(self.arm.trials[0].problem, self.arm.time_ns) or 0.0) > max(1.0, boost)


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
    """Return whether a busy GPU ran far under its top clock with power to spare, whatever NVIDIA's power flag says."""
    top_mhz = arm.card.max_core_mhz
    busy = arm.evidence.steady_loop if idle_share is None else 1 - idle_share >= thresholds.GPU_BUSY
    if not (top_mhz and load and arm.clock_sources and busy and _settled(arm)) or "current" in active(arm):
        return False
    clock_mhz = max(map(arm.clock_mhz, arm.clock_sources))
    reached = arm.card.peak_share(arm.trials[0].problem, arm.time_ns) or 0.0
    share = clock_mhz / top_mhz
    if reached > math.exp(thresholds.NVIDIA_CLOCK_CONFLICT) * share or card_rules.draws_too_much(share, load):
        return False  # no card does or draws that much at such a clock, so the reading is stuck
    if DRIVER not in arm.clock_sources and arm.sensed("core_mhz"):
        return False  # the sensors saw too few trials to vouch for the power
    most_load = load * (arm.most_sensed("power_w") or 1.0) / (arm.sensed("power_w") or 1.0)
    return card_rules.low_with_power_to_spare(share, load, most_load)


def _believed_mhz(arm: Arm) -> float | None:
    """Return the clock, unless it is too low for the throughput, or at the top despite thermal throttling."""
    if not arm.clock_sources:
        return None
    clock_mhz, card = arm.clock_mhz(arm.clock_sources[0]), arm.card
    needed_mhz = min(1.0, card.peak_share(arm.trials[0].problem, arm.time_ns) or 0.0) * (card.peak_mhz or 0.0)
    under_top = card_rules.share_under_top(clock_mhz, card.max_core_mhz)
    unmoved = active(arm).get("thermal", 0.0) > 0.5 and card_rules.at_top(under_top)
    return None if unmoved or clock_mhz * (1 + thresholds.NVIDIA_DRIVER_NOISE) < needed_mhz else clock_mhz


def health(arm: Arm) -> Health:
    default_w, limit_w, power_w = arm.card.default_power_limit_w, arm.sensed("power_limit_w"), arm.sensed("power_w")
    clock_mhz = _believed_mhz(arm)
    under_top, idle_share = card_rules.share_under_top(clock_mhz, arm.card.max_core_mhz), _idle_share(arm)
    load = arm.load or (power_w / default_w if power_w and default_w else None)
    lowered, limiters = card_rules.is_lowered(arm.card, limit_w), card_rules.abnormal_limiters(active(arm), under_top)
    seen = {
        Cause.HEAT: "thermal" in limiters,
        Cause.LIMITER: bool(limiters.keys() - {"thermal"}),
        Cause.POWER_CAP: lowered and card_rules.held_by_limit(load, under_top, ON_CHIP in arm.clock_sources[:1]),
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


def most_clock_cost(state: Health) -> float | None:
    """Return the log of the most that an abnormal clock can have stretched the time. None if nothing bounds it."""
    if not state.clock_mhz or not _OF_CLOCK.intersection(state.causes or ()):
        return None
    source, clock = state.arm.clock_sources[0], math.log(state.clock_mhz)
    power_w, limit_w, temp_c = map(state.arm.sensed, ("power_w", "power_limit_w", "temp_c"))
    to_limit = card_rules.room_to_limit(state.arm.card, power_w, limit_w, temp_c, "thermal" in state.limiters)
    if math.isinf(room := min(card_rules.room_to_top(state.under_top, source == ON_CHIP), to_limit)):
        return None
    slope = sensitivity.slope(state.arm.points(source), source == ON_CHIP)
    return room * sensitivity.between([slope] if slope else [], clock, clock + room, guess=1.0, bends=False).high
