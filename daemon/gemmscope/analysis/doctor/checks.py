"""All the checks of one GPU, in the order of the report."""

from gemmscope.analysis.doctor import clocks, kernels, sensors
from gemmscope.model.checkup import Checkup, Diagnosis


def diagnose(seen: Checkup) -> list[Diagnosis]:
    if not seen.under_load:
        untried = [Diagnosis(name, None, "needs the worker") for name in ("stamps", "kernel forcing")]
        return [*untried, sensors.check_energy(seen), *sensors.missing_fields(seen)]
    of_worker = [*kernels.check_default(seen), kernels.check_forcing(seen), kernels.check_names(seen)]
    if seen.remote:  # this machine's sensors say nothing of that GPU
        return [sensors.check_same_gpu(seen), *of_worker]
    return [
        sensors.check_same_gpu(seen),
        clocks.check_timer(seen),
        clocks.check_stamps(seen),
        clocks.check_driver_clock(seen),
        *of_worker,
        *sensors.check_power(seen),
        sensors.check_energy(seen),
        *sensors.check_limiters(seen),
        *sensors.check_processes(seen),
        *sensors.check_ranges(seen),
        *sensors.missing_fields(seen),
    ]
