"""`explain` over stores that no service has open: it speaks of the time asked about, and of what was sampled."""

import asyncio
import contextlib
import os
import shutil
from datetime import datetime

import pytest

import test_episodes
from commands import ROOT
from gemmscope.analysis.episodes.spells import within
from gemmscope.model.episode import Process
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Sample
from gemmscope.report.episodes import lines
from gemmscope.service.explain import explain
from gemmscope.store import background
from gemmscope.store.ledger import Ledger
from test_episodes import BUSY, HOT, IDLE, cut, new_cutter

ORIGIN_NS = 1_700_000_040 * 10**9


@pytest.fixture(autouse=True)
def _in_the_past(monkeypatch, home):
    monkeypatch.setattr(test_episodes, "ORIGIN_NS", ORIGIN_NS)


def ns(seconds):
    return ORIGIN_NS + seconds * 10**9


def typed(seconds):
    return datetime.fromtimestamp(ns(seconds) / 1e9).isoformat()


def in_ledger(home, method, *arguments):
    home.mkdir(exist_ok=True)
    with contextlib.closing(Ledger(home)) as ledger:
        return asyncio.run(getattr(ledger, method)(*arguments))


def record(home, *stretches, close=True):
    cutter = new_cutter()
    episodes = cut(*stretches, cutter=cutter, close=close)
    in_ledger(home, "save_episodes", episodes if close else [cutter.open], [], {})
    with contextlib.closing(background.Background(home, create=True)) as store:
        at_s = 0
        for seconds, reading, *_ in stretches:
            if reading:
                store.append([background.pack([Sample(ns(at_s + x), "gpu", **reading) for x in range(seconds + 1)])])
            at_s += seconds


def mark(home, label, from_s, to_s=None):
    in_ledger(home, "open_mark", label, ns(from_s))
    if to_s:
        in_ledger(home, "close_mark", label, ns(to_s))


def said(warn=pytest.fail, **flags):
    found = explain(*map(flags.get, ("at", "since", "until", "job", "mark", "device")), warn)
    return " ".join(" ".join(lines(found)).split())


def test_only_heat_within_the_time_asked_about_is_blamed(home):
    record(home, (120, HOT), (200, BUSY))
    mark(home, "cool", 120, 200)
    for text in (said(mark="cool"), said(at=typed(150))):
        assert "nothing was abnormal" in text
        assert "At another time in this episode it was, by heat" in text
        assert "cost" not in text and "cooling" not in text
    text = said(since=typed(100), until=typed(200))
    assert "In that time, heat held the GPU back for 20 s. That cost between 0 and 5 s." in text
    assert "Heat held the GPU at a reported 1280 MHz for 120 s" in said(since=typed(-5), until=typed(400))


def test_spells_that_were_joined_give_bounds():
    episode = cut(*[(15, HOT), (12, BUSY)] * 100)[-1]
    assert within(episode, ns(17), ns(25), 0).held_back is None
    assert within(episode, ns(27 * 99 + 17), ns(27 * 99 + 25), 0).held_back is False
    part = within(episode, ns(0), ns(27 * 30), 0)
    assert 0 < part.least_s <= 15 * 30 <= part.most_s


def test_a_lasting_process_does_not_join_two_slurm_jobs(home):
    server, hot, cool = Process(9, "mps"), Process(1, "a", "u", "100"), Process(2, "b", "v", "101")
    record(home, (120, HOT, server, hot), (3, IDLE, server), (200, BUSY, server, cool))
    assert "abnormal: heat" in said(job="100")
    assert "nothing was abnormal" in said(job="101") and "heat" not in said(job="101")


def test_what_was_not_sampled_is_not_called_normal(home):
    record(home, (4, BUSY), (56, None), (60, IDLE))
    mark(home, "paused", 0, 34)
    assert "no fault was found in 1 episode of work. Readings cover only 4 s of those 34 s" in said(mark="paused")
    assert "no episode and no readings" in said(since=typed(20), until=typed(50))
    assert said(since=typed(70), until=typed(100)).endswith("no work was seen in 30 s of readings.")


def test_the_old_formats_claim_no_more_than_they_hold(home):
    shutil.copytree(ROOT / "tests/formats/service-1", home)
    assert "nothing was judged. An earlier release stored" in said(until="now")
    shutil.copytree(ROOT / "tests/formats/service-2", home, dirs_exist_ok=True)
    (episode,) = in_ledger(home, "episodes")
    assert "abnormal: heat" in said(until="now")
    assert "unknown whether" in said(at=datetime.fromtimestamp(episode.start_ns // 10**9 + 1).isoformat())


def test_a_mark_whose_epilog_was_missed_takes_no_later_blame(home):
    record(home, (60, BUSY), (60, None), (60, HOT))
    mark(home, "slurm-7", 0)
    assert "is still open, so this goes up to now" in said(job="7")
    for start_s in (120, 500):
        in_ledger(home, "doubt_slurm_marks", ns(start_s))
    assert "may have ended while the service was down" in said(job="7") and "heat" not in said(job="7")
    in_ledger(home, "close_mark", "slurm-7", ns(180))
    assert [x.end_ns for x in in_ledger(home, "all_marks")] == [ns(180)]
    assert "abnormal: heat" in said(job="7")


def test_such_marks_do_not_pile_up(home, monkeypatch):
    monkeypatch.setattr("gemmscope.store.ledger._KEPT_DOUBTED_MARKS", 2)
    for at_s, label in enumerate(("mine", "slurm-1", "slurm-2", "slurm-3")):
        mark(home, label, at_s)
    for start_s, left in ((10, {"mine", "slurm-2", "slurm-3"}), (31 * 86400, {"mine"})):
        in_ledger(home, "doubt_slurm_marks", ns(start_s))
        assert in_ledger(home, "marks").keys() == left
    assert len(in_ledger(home, "all_marks")) == 4


def test_without_a_service_nothing_goes_on(home):
    record(home, (30, HOT), close=False)
    assert "going on" not in said(until="now") and "No service answers" in said(until="now")


def test_an_unknown_gpu_is_refused_and_damaged_samples_are_not_needed(home):
    record(home, (30, HOT))
    with pytest.raises(InputError, match=r"no record of a GPU 0000:09:00\.0; recorded GPUs: gpu"):
        said(device="0000:09:00.0")
    os.truncate(home / background.FILE, 5000)
    warnings = []
    assert "abnormal: heat. How much of that time was sampled is unknown" in said(warnings.append, at=typed(20))
    assert "going on without the readings" in warnings[0]
