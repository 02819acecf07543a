"""Episodes: where they begin and end, which are abnormal, and the times by which `explain` finds them."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import pytest

from commands import ROOT
from gemmscope import system
from gemmscope.analysis import cards
from gemmscope.analysis.episodes import spells
from gemmscope.analysis.episodes.cutter import Cutter
from gemmscope.analysis.episodes.notices import Notices
from gemmscope.analysis.episodes.usual import UsualClocks
from gemmscope.analysis.explain.episodes import as_json, finding, held_by, next_step
from gemmscope.external import monitors
from gemmscope.formats import recording_folder
from gemmscope.model.episode import Process
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Sample
from gemmscope.report.html import dashboard
from gemmscope.service import metrics, moments
from gemmscope.telemetry import owners

H100 = "NVIDIA H100 80GB HBM3"
BUSY = {"core_mhz": 1400, "power_w": 699, "power_limit_w": 700, "temp_c": 60, "limiters": ("power",), "busy_share": 1}
IDLE = BUSY | {"core_mhz": 345, "power_w": 70, "limiters": (), "busy_share": 0}
LIGHT = BUSY | {"core_mhz": 1980, "power_w": 400, "limiters": ()}
HOT = BUSY | {"core_mhz": 1280, "power_w": 650, "temp_c": 88, "limiters": ("thermal", "hardware")}
CAPPED = BUSY | {"core_mhz": 1000, "power_w": 399, "power_limit_w": 400}
STUCK = LIGHT | {"core_mhz": 700, "power_w": 250}
ORIGIN_NS = 1_800_000_000 * 10**9


def new_cutter(name=H100, usual=None):
    return Cutter("gpu", name, cards.ratings("gpu", name, []), usual or UsualClocks())


def cut(*stretches, cutter=None, close=True):
    """Each stretch is seconds and a reading, or None for no readings; and perhaps a process."""
    cutter, told, t_ns = cutter or new_cutter(), [], ORIGIN_NS
    for seconds, reading, *pids in stretches:
        samples = [Sample(t_ns + step * 5 * 10**8, "gpu", **reading) for step in range(2 * seconds) if reading]
        told += cutter.add(samples, [x if isinstance(x, Process) else Process(x) for x in pids])
        t_ns += seconds * 10**9
    return told + cutter.close() if close else told


def outline(episodes):
    return [(x.state, round((x.start_ns - ORIGIN_NS) / 1e10), round(x.seconds / 10), x.abnormal) for x in episodes]


def replayed(samples, seconds=75, cutter=None):
    """As the service would see a replay of them."""
    length_ns, cutter = samples[-1].t_ns - samples[0].t_ns + 10**7, cutter or new_cutter()
    thinned = [next(own) for _, own in itertools.groupby(samples, lambda x: x.t_ns // (8 * 10**7))]
    turns = range(-(-seconds * 10**9 // length_ns))
    return cutter.add([replace(x, t_ns=x.t_ns + turn * length_ns) for turn in turns for x in thinned]) + cutter.close()


def test_of_all_recordings_only_the_hot_one_is_abnormal():
    paths = [*ROOT.glob("tests/recordings/*/telemetry.csv"), *ROOT.glob("tests/programs/recordings/*/telemetry.csv")]
    paths.append(ROOT / "daemon/gemmscope/example/telemetry.csv")
    found = {x.parent.name: replayed(recording_folder.read_samples(x, Sample, pytest.fail)) for x in paths}
    assert len(found) > 15
    assert all(found.values())
    assert [name for name, episodes in found.items() if any(x.causes for x in episodes)] == ["hot"]
    turned, closed = found["hot"]
    assert (turned.state, turned.limiter, turned.causes, turned.seconds < 20) == ("open", "thermal", ("heat",), True)
    assert (closed.start_ns, closed.temp_c, closed.cost_s.low) == (turned.start_ns, 90, 0)
    assert closed.throttling.seconds == pytest.approx(closed.limiter_shares["thermal"] * closed.seconds, rel=0.02)
    assert 0.05 * closed.seconds < closed.cost_s.high < 0.3 * closed.seconds


def test_the_log_of_a_healthy_model_is_normal():
    episodes = replayed(monitors.read(ROOT / "tests/decoder_traces/nvidia-smi.csv", print, "UTC").samples)
    assert episodes
    assert not any(x.causes for x in episodes)


@pytest.mark.parametrize(
    ("reading", "cause", "limiter", "said", "step"),
    [
        (
            HOT,
            "heat",
            "thermal",
            "Heat held the GPU at a reported 1280 MHz for 30 s of 30 s, at up to 88 °C",
            "cooling",
        ),
        (STUCK | {"limiters": ("hardware",)}, "limiter", "hardware", "A hardware slowdown held", "power supply"),
        (STUCK | {"limiters": ("clock_setting",)}, "limiter", "clock_setting", "A clock setting held", "-rgc"),
        (CAPPED, "power_cap", "power", "A power limit of 400 W, under the 700 W that is usual", "-q -d POWER"),
        (STUCK, "low_clock", None, "against a top of 1980 MHz, though it drew only 250 W", "-rgc"),
        (STUCK | {"busy_share": None, "limiters": None}, "low_clock", None, "700 MHz", "Check the cooling, and"),
        (STUCK | {"power_w": 520}, "low_clock", None, "the reading may be wrong", "doctor"),
    ],
)
def test_each_cause_is_found(reading, cause, limiter, said, step):
    turned, closed = cut((30, reading))
    assert (turned.state, closed.state, closed.causes, closed.limiter) == ("open", "closed", (cause,), limiter)
    assert said in finding(closed)
    assert step in next_step(closed)
    assert closed.cost_s.low == 0 < closed.cost_s.high < closed.seconds


@pytest.mark.parametrize(
    ("reading", "limiter"),
    [
        (BUSY, "power"),
        (BUSY | {"core_mhz": 900}, "power"),
        (LIGHT | {"core_mhz": 1560, "power_w": 485, "limiters": ("power",)}, None),
        (LIGHT | {"power_w": 300, "power_limit_w": 400}, None),
        (LIGHT | {"limiters": ("clock_setting",)}, None),
        (STUCK | {"limiters": ("current",)}, "current"),
    ],
)
def test_what_a_healthy_card_does_is_normal(reading, limiter):
    (episode,) = cut((60, reading))
    assert (episode.abnormal, episode.limiter, episode.cost_s) == (False, limiter, None)
    assert episode.energy_j == pytest.approx(reading["power_w"] * episode.seconds)
    assert finding(episode).startswith("Nothing was abnormal.")


@pytest.mark.parametrize(
    ("reading", "card", "why"),
    [
        (STUCK | {"core_mhz": 345, "power_w": 140, "busy_share": 0.85}, H100, "partly busy"),
        (STUCK, "another card", "top clock is unknown"),
        (LIGHT | {"core_mhz": None}, H100, "it was not read"),
        (CAPPED | {"power_w": 372}, H100, "near a lowered limit"),
    ],
)
def test_a_clock_that_cannot_be_judged_is_not_called_normal(reading, card, why):
    (episode,) = cut((60, reading), cutter=new_cutter(card))
    assert (episode.abnormal, held_by(episode)) == (False, "unknown")
    assert "Nothing was abnormal" not in finding(episode)
    assert "The clock was not judged for 60 s of 60 s" in finding(episode)
    assert why in finding(episode)


def test_a_lowered_limit_is_found_despite_stalls():
    stalled = [CAPPED | {"busy_share": 0.85} | ({"power_w": 130} if step % 12 < 2 else {}) for step in range(400)]
    samples = [Sample(ORIGIN_NS + step * 8 * 10**7, "gpu", **x) for step, x in enumerate(stalled)]
    assert [x.faults for x in new_cutter().add(samples)] == [("power_cap",)]
    for name in ("recordings/kernel", "recordings/data", "programs/recordings/region"):
        samples = recording_folder.read_samples(ROOT / "tests" / name / "telemetry.csv", Sample, pytest.fail)
        episodes = replayed(samples, cutter=Cutter("gpu", H100, cards.Ratings(1000, 1980), UsualClocks()))
        assert episodes[-1].faults == ("power_cap",)


def test_limits_that_changed_are_not_averaged():
    last = cut(*[(30, CAPPED | {"power_w": watts, "power_limit_w": watts}) for watts in (300, 600)])[-1]
    assert "Power limits of 300 to 600 W" in finding(last)


@pytest.mark.parametrize(
    ("reading", "fault", "limiter"),
    [
        (STUCK | {"limiters": ("hardware", "clock_setting")}, "limiter", "hardware"),
        (CAPPED | {"limiters": ("power", "clock_setting")}, "power_cap", "power"),
    ],
)
def test_an_expected_set_clock_hides_nothing_else(reading, fault, limiter):
    (cutter := new_cutter()).expected = ["limiter"]
    last = cut((60, STUCK | {"limiters": ("clock_setting",)}), (15, reading), cutter=cutter)[-1]
    assert (last.faults, last.limiter, "-rgc" in next_step(last)) == ((fault,), limiter, False)


def test_each_cause_is_told_once_and_shows_in_the_metrics():
    notices, cutter = Notices(), new_cutter()
    told = cut((30, CAPPED), (60, CAPPED | {"limiters": ("power", "thermal")}), cutter=cutter, close=False)
    assert [x.faults for x in [*told, cutter.open] if notices.is_news(x)] == [("power_cap",), ("power_cap", "heat")]
    assert notices.raised == {("gpu", "power_cap"): 1, ("gpu", "heat"): 1}
    status = {"episodes": [as_json(cutter.open)], "abnormal_episodes": [], "gpus": [{"device": "gpu"}]}
    assert {x.labels["cause"] for x in next(metrics._episodes(status)).samples if x.value} == {"heat", "power_cap"}


@pytest.mark.parametrize("turn", [((9, HOT), (61, BUSY)), ((8, HOT), (12, IDLE)), ((15, HOT), (12, IDLE))])
def test_heat_that_keeps_coming_back_is_abnormal_and_told_once(turn):
    told = [x for x in cut(*turn * 100) if x.abnormal]
    assert [x.state for x in told] == ["open", "closed"]
    assert len(told[1].spells) == spells.MOST_SPELLS
    assert told[1].throttling.seconds > 90 * turn[0][0]


def test_many_short_jobs_on_a_hot_card_are_told_now_and_then():
    notices = Notices()
    told = filter(notices.is_news, cut(*(x for pid in range(100) for x in ((15, HOT, pid), (12, IDLE)))))
    assert [x.state for x in told] == ["open", "closed"] * 5
    assert notices.raised["gpu", "heat"] == 100


def test_a_lasting_episode_is_told_when_the_hold_off_ends():
    notices, cutter = Notices(), new_cutter()
    told = cut((15, HOT, 1), (620, HOT, 2), cutter=cutter, close=False)
    assert [*map(notices.is_news, [*told, cutter.open, cutter.open])] == [True, True, False, True, False]


@pytest.mark.parametrize(("after", "holding"), [((5, BUSY), ("heat",)), ((20, BUSY), ()), ((20, IDLE), ())])
def test_a_card_that_has_recovered_is_not_held_back_now(after, holding):
    cut((15, HOT), after, cutter=(cutter := new_cutter()), close=False)
    status = {"gpus": [{"up": True}], "state": "online"}
    _, headline = dashboard._headline(dashboard.Board(status, [], [cutter.open], [], [], True, []))
    assert (cutter.open.abnormal, cutter.open.holding, "held back now" in headline) == (True, holding, bool(holding))


def test_an_idle_card_has_no_episode_however_it_reads():
    assert not cut((60, IDLE), (1, BUSY), (60, IDLE | {"limiters": ("thermal",), "power_limit_w": 100}))


def test_pauses_gaps_and_other_processes_end_an_episode():
    work = cut((30, BUSY), (5, IDLE), (25, BUSY), (20, IDLE), (20, BUSY), (20, None), (20, BUSY, 7), (30, BUSY, 8))
    assert outline(work) == [("closed", *x, False) for x in ((0, 6), (8, 2), (12, 2), (14, 3))]
    assert [[process.pid for process in x.processes] for x in work] == [[], [], [7], [8]]


def test_a_step_of_the_wall_clock_ends_an_episode():
    assert outline(cut((30, BUSY), (-3600, None), (20, BUSY))) == [("closed", 0, 3, False), ("closed", -357, 2, False)]


def test_heat_that_comes_and_goes_is_told_once_and_set_apart_from_long_normal_work():
    told = cut((600, BUSY), *[(20, HOT), (100, BUSY)] * 5, (500, BUSY))
    assert outline(told) == [
        ("closed", 0, 60, False),
        ("open", 60, 1, True),
        ("closed", 60, 50, True),
        ("closed", 110, 60, False),
    ]
    assert told[2].throttling.seconds == pytest.approx(100, abs=1)


def test_a_brief_or_expected_cause_is_mentioned_and_raises_nothing():
    (brief,) = cut((100, BUSY), (5, HOT), (100, BUSY))
    (cutter := new_cutter()).expected = ["power_cap"]
    (expected,) = cut((60, CAPPED), cutter=cutter)
    assert [(x.abnormal, x.causes) for x in (brief, expected)] == [(False, ("heat",)), (False, ("power_cap",))]
    assert finding(brief).endswith("It showed heat for 5 s in all, each time too briefly to count.")
    assert finding(expected).endswith("which is expected here.")
    assert cut((60, CAPPED), (20, HOT), cutter=cutter)[-1].causes[0] == "heat"


def test_a_clock_far_under_the_cards_usual_is_found_without_a_known_top():
    slow = LIGHT | {"core_mhz": 1400}
    assert not cut((60, slow), cutter=new_cutter("another card"))[0].abnormal
    cut((700, LIGHT), cutter=(learnt := new_cutter("another card")))
    for reading, abnormal in ((slow, True), (LIGHT | {"core_mhz": 1600}, False), (BUSY, False)):
        last = cut((60, reading), cutter=new_cutter("another card", UsualClocks(learnt.usual.rows())))[-1]
        assert (last.abnormal, "against a usual 1980 MHz at that power" in finding(last)) == (abnormal, abnormal)


def test_the_probes_clock_tightens_the_cost():
    by_driver, on_chip = (cut((30, STUCK | more))[-1] for more in ({}, {"chip_mhz": 700}))
    assert on_chip.cost_s.high == pytest.approx(on_chip.seconds * (1 - 700 / 1980), rel=0.01)
    assert on_chip.cost_s.high < by_driver.cost_s.high


@pytest.mark.parametrize(
    ("groups", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n", "4711"),
        ("5:cpu:/\n4:devices:/slurm_node1/uid_1000/job_12/step_batch\n", "12"),
        ("0::/user.slice/job_5\n", None),
    ],
)
def test_the_slurm_job_is_read_from_the_control_group(groups, job):
    assert system.slurm_job(groups) == job


def test_in_a_container_a_hosts_id_names_no_stranger(tmp_path, monkeypatch):
    (device := tmp_path / "kfd").touch()
    monkeypatch.setattr(owners, "COMPUTE_FILES", [str(device)])
    monkeypatch.setattr(system, "in_container", lambda: True)
    stranger = os.getppid()
    assert owners.Owners().of({"a": [stranger]}) == {"a": (Process(stranger),)}
    waits = [sys.executable, "-c", "input()"]
    with device.open() as held:
        job = subprocess.Popen(waits, stdin=subprocess.PIPE, stdout=held)
    with job:
        found = owners.Owners().of({"a": [stranger], "b": []})
        assert ([(x.pid, x.program[:6]) for x in found["a"]], found["b"]) == ([(job.pid, "python")], ())
        assert owners.Owners().of({"a": [stranger], "b": [1]}) == {"a": (Process(stranger),), "b": (Process(1),)}
        job.stdin.write(b"\n")


@pytest.mark.parametrize(
    ("typed", "meant", "lasts_s"),
    [
        ("14:02", "2030-01-30 14:02", 60),
        ("9:30:15", "2030-01-31 09:30:15", 1),
        (" 2:02 PM", "2030-01-30 14:02", 60),
        ("12am", "2030-01-31 00:00", 60),
        ("yesterday at 9:00", "2030-01-30 09:00", 60),
        ("Thu 13:00", "2030-01-24 13:00", 60),
        ("monday", "2030-01-28", 86400),
        ("today", "2030-01-31", 86400),
        ("2029-12-24 6pm", "2029-12-24 18:00", 60),
        ("2029-12-24", "2029-12-24", 86400),
        ("2029-12-24T18:00:05+02:00", "2029-12-24T16:00:05Z", 1),
        ("2h", "2030-01-31 10:00", 60),
        ("14:02 yesterday", "2030-01-30 14:02", 60),
        ("2 pm", "2030-01-30 14:00", 60),
        ("monday noon", "2030-01-28 12:00", 60),
        ("2029-12-24 14:02 UTC", "2029-12-24T14:02Z", 60),
        ("1h30m", "2030-01-31 10:30", 60),
        ("90 minutes ago", "2030-01-31 10:30", 60),
        ("1 week", "2030-01-24 12:00", 60),
    ],
)
def test_times_as_people_type_them(typed, meant, lasts_s):
    assert moments.parse(typed, "--at", datetime(2030, 1, 31, 12)) == (
        datetime.fromisoformat(meant).timestamp(),
        lasts_s,
    )


@pytest.mark.parametrize("typed", ["", "25:00", "13pm", "soon", "yesterday 14", "3 months ago", "2030-02-30", "1e99d"])
def test_what_is_no_time_is_refused(typed):
    with pytest.raises(InputError, match=r"--at: .* is not a time like"):
        moments.parse(typed, "--at")


@pytest.mark.parametrize("typed", ["14.02", "1402", "9"])
def test_a_bare_number_is_seconds_for_the_export_alone(typed):
    with pytest.raises(InputError, match="could mean several times"):
        moments.parse(typed, "--at")
    assert moments.between(typed, None)[0] / 1e9 == pytest.approx(datetime.now().timestamp() - float(typed), abs=5)
