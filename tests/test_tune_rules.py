"""Who races, who wins, and what may be claimed."""

from dataclasses import replace

import pytest

from commands import ROOT, in_process, json_in_process
from gemmscope.analysis.kernels import race
from gemmscope.analysis.kernels.tune import tunings
from gemmscope.analysis.measure.grouping import arm_groups
from gemmscope.analysis.measure.window import Timeline
from gemmscope.analysis.runs import history
from gemmscope.experiment.pins import cost
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import RunMeta, ScreenedKernel
from gemmscope.workflows import stored
from simulated import Load, record


def screened(key, time_us=1.0, cycles=None, correct=True, kernel=None):
    known = {"kernel": kernel or key, "solution": None, "error": 0.0}
    return ScreenedKernel(id=key, time_us=time_us, cycles=cycles, correct=correct, **known)


def test_a_kernel_is_out_only_if_cycles_and_time_agree():
    kernels = [
        screened("default", 90, 90),
        screened("the default again", 90, 90, kernel="default"),
        screened("wrong", 10, 10, correct=False),
        screened("leader", 100, 100),
        screened("met a low clock", 120, 104),
        screened("memory-bound at a high clock", 105, 125),
        screened("slow", 112, 112),
    ]
    assert race.contenders(kernels) == ["leader", "met a low clock", "memory-bound at a high clock"]
    assert race.contenders(kernels[:3]) == []


@pytest.mark.parametrize(
    ("folder", "arm", "is_short"), [("hungry", "a", False), ("data", "ones", False), ("launch", "graph", True)]
)
def test_heats_are_short_only_where_a_real_gpu_held_its_pace(folder, arm, is_short):
    recording = stored.load(str(ROOT / "tests/recordings" / folder), print)
    trial = [x for x in recording.trials if x.arm == arm][-1]
    ((probe,),) = arm_groups(replace(recording, trials=[trial]))
    assert (race.trial_length_s(probe, Timeline(recording.batches[trial.trial])) < 1) == is_short


def tuned(race, final, wrong=(), finished=True):
    """From each kernel's work in the race and in the final. The challenger is `a`."""
    found = Recording()
    for part, works in (("race", race), (None, final)):
        facts = {key: {"kernel": key, "kernel_asked": key, "part": part, "correct": key not in wrong} for key in works}
        stage = record({key: Load(work=work, trial=facts[key]) for key, work in works.items()})
        found.trials += [replace(x, trial=f"{part}{x.trial}") for x in stage.trials]
        found.batches |= {f"{part}{name}": batches for name, batches in stage.batches.items()}
    entry = {"problem": found.trials[0].problem._asdict(), "kernels": [*map(screened, race)], "left_out": 0}
    found.meta = RunMeta(margin=0.01, tuning=[entry | {"challenger": "a", "finished": finished}])
    return tunings(found)[0]


@pytest.mark.parametrize(
    ("work", "outcome", "pick"),
    [
        (0.95, "faster", "a"),
        (0.99, "inconclusive", "a"),
        (0.997, "default_as_good", "default"),
        (1.1, "default_as_good", "default"),
    ],
)
def test_luck_in_the_race_is_no_gain(work, outcome, pick):
    found = tuned({"default": 1, "a": 0.8}, {"default": 1, "a": work})
    assert (found.outcome, found.pick) == (outcome, pick)
    assert found.gain.value == pytest.approx(1 / work, abs=0.002)


def test_a_wrong_kernel_never_wins():
    works = {"default": 1, "a": 1.2, "b": 0.5}
    assert tuned(works, works).pick == "b"
    assert tuned(works, works, wrong=["b"]).pick == "default"
    found = tuned(works, works, wrong=["b", "default"])
    assert (found.outcome, found.pick) == ("default_wrong", "a")


def test_an_interrupted_run_picks_nothing():
    found = tuned({"default": 1, "a": 0.8}, {}, finished=False)
    assert (found.outcome, found.pick, found.gain) == ("unfinished", None, None)


def test_only_clear_losers_leave_the_race():
    works = {"close": 1.0005, "best": 1, "behind": 1.02, "far": 1.1, "wrong": 0.5}
    loads = {key: Load(work=x, trial={"kernel_asked": key, "correct": key != "wrong"}) for key, x in works.items()}
    after = [set(race.survivors(arm_groups(record(loads, trials))[0], 0.01)) for trials in (1, 3)]
    assert after == [{"best", "close", "behind"}, {"best", "close"}]


def test_every_command_sees_a_tuning_run_alike():
    folder = ROOT / "tests/recordings/tune"
    run, summary = stored.load(str(folder), pytest.fail), json_in_process("analyze", folder)
    finalists = {arm["name"] for arm in summary["arms"]}
    assert {trial.part for trial in run.trials} == {None, "burst", "race"}
    assert len(finalists) < len({trial.arm for trial in run.trials})
    checked = json_in_process("check", folder, "--against", folder)
    assert [x["arm"] for x in checked["results"] if x["arm"]] == [arm["name"] for arm in summary["arms"]]
    assert len(json_in_process("diff", folder, folder)["comparisons"]) == len(finalists)
    assert {(x.problem, x.arm) for x in history.points(run)} == {(x["problem"], x["name"]) for x in summary["arms"]}
    (finding,) = summary["findings"]
    assert "the default" in finding
    assert finding in in_process("report", folder).stdout.replace("`", "")


@pytest.mark.parametrize(
    ("host_us", "default_host_us", "slower", "warned", "words"),
    [
        (11, 10, False, False, "and the GPU 40 µs."),
        (30, 10, False, True, "and the GPU 40 µs."),
        (48, 10, False, True, "takes away from the gain."),
        (400, 10, True, True, "slower than the default."),
        (410, 400, False, False, "and the GPU 40 µs."),  # the host was the limit already
    ],
)
def test_what_a_pin_costs_the_host(host_us, default_host_us, slower, warned, words):
    paid = cost.Cost("fp16 512×32×7168 T,N", host_us, default_host_us, gpu_us=40, default_gpu_us=50)
    assert (paid.is_slower, bool(cost.warning([paid]))) == (slower, warned)
    assert paid.sentence.endswith(words)
