"""The ways in which a trial is timed, and the evidence that each gives. The analysis reads the evidence alone."""

from typing import NamedTuple

PROCESS, REPORTED, REGION, TRACE, CUT = "process", "reported", "region", "trace", "cut"


class Timing(NamedTuple):
    name: str | None
    steady_loop: bool = False  # the batches repeat one call without a pause, and time the GPU's idleness too
    placed: bool = False  # the batches lie where they ran, and not just somewhere in the trial
    holds_waiting: bool = False  # the time surely includes the GPU's waiting for the host
    holds_all_calls: bool = False  # and is not that of one step
    holds_start_up: bool = False
    traced: bool = False  # the time is that of a step, which is found in the trial's kernel times
    of_step: bool = False  # it is that of a step, traced or not
    is_cut: bool = False  # we ended the process, so its length says nothing


OWN_LOOP = Timing(None, steady_loop=True, placed=True, holds_waiting=True)
BUSY_WINDOW = Timing("busy_window", holds_waiting=True, holds_all_calls=True)  # a process without its start-up
STEP = Timing("step", holds_waiting=True, of_step=True)  # from a process's counts, with no tracer in it
TIMINGS = {
    PROCESS: Timing(PROCESS, holds_waiting=True, holds_all_calls=True, holds_start_up=True),
    REPORTED: Timing(REPORTED),
    REGION: Timing(REGION, placed=True),
    TRACE: Timing(TRACE, placed=True, holds_waiting=True, traced=True, of_step=True),
    CUT: Timing(CUT, holds_waiting=True, holds_all_calls=True, holds_start_up=True, is_cut=True),
}
