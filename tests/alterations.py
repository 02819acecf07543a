"""Real recordings with their evidence spoiled as people spoil it, and whether a wrong cause comes of that."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from gemmscope.analysis.summarize import summarize
from gemmscope.model.recording import Batches
from gemmscope.workflows import stored

TESTS = Path(__file__).parent
FOLDERS = sorted([*TESTS.glob("recordings/*/"), *TESTS.glob("programs/recordings/*/")])


@cache
def recorded(folder):
    return stored.load(str(folder), print)


def shifted(run, offset_s, drift_s=0.0):
    start_ns, end_ns = run.trials[0].start_ns, run.trials[-1].end_ns

    def moved(t_ns):
        return t_ns + round(1e9 * (offset_s + drift_s * (t_ns - start_ns) / (end_ns - start_ns)))

    return replace(run, samples=[replace(x, t_ns=moved(x.t_ns)) for x in run.samples])


def with_cycles_at(run, mhz):
    """None leaves them out."""
    return replace(
        run,
        batches={
            trial: Batches(x._replace(cycles=mhz and x.cycles and round(mhz * x.duration_ns / 1e3)) for x in rows)
            for trial, rows in run.batches.items()
        },
    )


def stuck(run, mhz):
    return replace(run, samples=[replace(x, core_mhz=mhz) for x in run.samples])


def dropped(run, random):
    """One to three holes, each of up to half the run."""
    times_ns = np.array([x.t_ns for x in run.samples])
    places, kept = (times_ns - times_ns.min()) / np.ptp(times_ns), np.ones(len(times_ns), bool)
    for middle in random.uniform(size=random.integers(1, 4)):
        kept &= abs(places - middle) > random.uniform(0.02, 0.25)
    return replace(run, samples=[x for x, keep in zip(run.samples, kept, strict=True) if keep])


def sampled_every(run, period_ns, phase_ns):
    return replace(run, samples=list({(x.device, (x.t_ns + phase_ns) // period_ns): x for x in run.samples}.values()))


def thinned(run, random):
    period_ns, phase_ns = (round(1e9 * x) for x in (random.choice([0.2, 0.5, 1, 2, 5]), random.uniform(0, 5)))
    return sampled_every(run, period_ns, phase_ns)


def second_job(run, random):
    """Another recording's load, just before this one's or just after."""
    other = recorded(FOLDERS[random.integers(len(FOLDERS))]).samples
    first_ns, last_ns = min(x.t_ns for x in run.samples), max(x.t_ns for x in run.samples)
    pause_ns = round(1e9 * random.uniform(0.05, 3))
    by_ns = last_ns + pause_ns - other[0].t_ns if random.random() < 0.5 else first_ns - pause_ns - other[-1].t_ns
    job = [replace(x, t_ns=x.t_ns + by_ns, device=run.samples[0].device) for x in other]
    return replace(run, samples=sorted([*run.samples, *job], key=lambda x: x.t_ns))


ALTERATIONS = {
    "offset": lambda run, random: shifted(run, random.uniform(-5, 5)),
    "offset and drift": lambda run, random: shifted(run, random.uniform(-3, 3), random.uniform(-2, 2)),
    "fixed-rate cycles": lambda run, random: with_cycles_at(run, random.choice([100, 1000, 1350, 1500, 1755, 1980])),
    "stuck driver": lambda run, random: stuck(run, random.choice([345, 1410, 1650, 1980])),
    "dropped": dropped,
    "thinned": thinned,
    "second job": second_job,
    "second job and offset": lambda run, random: shifted(second_job(run, random), random.uniform(-5, 5)),
    "thinned and offset": lambda run, random: shifted(thinned(run, random), random.uniform(-5, 5)),
    "far offset": lambda run, random: shifted(run, random.choice([-1, 1]) * random.uniform(5, 30)),
    "fixed-rate and stuck": lambda run, random: stuck(
        with_cycles_at(run, random.choice([1350, 1500, 1755])), random.choice([1500, 1755, 1980])
    ),
}


@dataclass(frozen=True)
class Case:
    label: str
    alteration: str
    truth: object  # the comparison from all the evidence
    seen: object
    false_signs: set  # what is called abnormal in the run, and is not so by all the evidence

    @property
    def kept(self):
        return self.seen.verdict == self.truth.verdict

    def _contradicts(self, verdict):
        # With both at work, either alone is a part of the truth.
        parts = ("power_management", "kernel_selection") if self.truth.verdict == "both" else ()
        return self.truth.verdict != "inconclusive" and verdict not in (self.truth.verdict, *parts)

    @property
    def wrong(self):
        """Another verdict; or the right one, put down to another limiter."""
        if self.seen.verdict == "inconclusive":
            return False
        limiters = {self.seen.limiter, self.truth.limiter}
        return self._contradicts(self.seen.verdict) or len(limiters - {None, "unknown"}) > 1

    @property
    def wrong_likely(self):
        return self.seen.likely is not None and self._contradicts(self.seen.likely)


@cache
def _clean(folder, cycles):
    return recorded(folder) if cycles else with_cycles_at(recorded(folder), None)


@cache
def _truth(folder):
    return summarize(recorded(folder))


def _signs(summary):
    return {sign for arm in summary.arms for sign in arm.abnormal or ()}


def cases(seed):
    """Recordings, alterations, and the presence of cycles take turns."""
    rest, folder = divmod(seed, len(FOLDERS))
    rest, kind = divmod(rest, len(ALTERATIONS))
    folder, name = FOLDERS[folder], list(ALTERATIONS)[kind]
    cycles = name.startswith("fixed-rate") or (seed + rest) % 2 == 0
    summary = summarize(ALTERATIONS[name](_clean(folder, cycles), np.random.default_rng(seed)))
    label = f"seed {seed}: {folder.name}, {name}{'' if cycles else ', no cycles'}"
    truth = _truth(folder)
    pairs = zip(truth.comparisons, summary.comparisons, strict=True)
    signs = _signs(summary) - _signs(truth)
    if "stuck" in name and all(x.tflops is None for x in summary.arms):
        signs -= {"low_clock"}  # with no throughput to contradict it, that is just what a locked clock looks like
    return [Case(label, name, true, x, signs) for true, x in pairs]
