"""Damage to service.sqlite."""

import asyncio
import contextlib
import os
import shutil
import sqlite3

import pytest
from rig import QUICK, outcome, submit

from commands import ROOT
from gemmscope.analysis.explain.episodes import as_json
from gemmscope.model.episode import Episode, Seconds, Throttling
from gemmscope.service import metrics
from gemmscope.service.channel import ask
from gemmscope.store.ledger import DAMAGED, FILE, Ledger

HELD = {"abnormal": True, "causes": ("heat",), "throttling": Throttling(9, 900, 500, 700, None, False)}
EPISODE = Episode("gpu", "open", 1, 10**10, "thermal", cost_s=Seconds(0, 1), **HELD)
JSON_COLUMNS = [
    ("jobs", "job", "outcome IS NULL"),
    ("jobs", "outcome", "outcome NOT NULL"),
    ("outbox", "payload", "topic LIKE 'runs/%'"),
    ("outbox", "payload", "topic LIKE 'episodes/%'"),
    ("results", "result", "1"),
    ("episodes", "episode", "1"),
    ("usual_clocks", "rows", "1"),
]


@pytest.fixture
def filled(home):
    """A home whose ledger has a row of each kind."""
    shutil.copytree(ROOT / "tests/formats/service-1", home)
    with contextlib.closing(Ledger(home)) as ledger:
        asyncio.run(ledger.save_episodes([EPISODE], [(EPISODE, b'{"schema":1}')], {"gpu": [(9, 1500, 700)]}))
    return home


def change(home, statement, *values):
    with contextlib.closing(sqlite3.connect(home / FILE)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        return database.execute(statement, values).fetchall()


def test_a_damaged_job_fails_and_the_rest_go_on(service, broker, subscribe, filled):
    (ended,), (damaged,) = change(filled, "SELECT run_id FROM jobs ORDER BY rowid")
    whole = "json_set(job, '$.run_id', 'whole', '$.experiment.precision', 0.5)"
    change(filled, f"INSERT INTO jobs SELECT 'whole', {whole}, NULL FROM jobs WHERE run_id = ?", damaged)
    for table, column, which in JSON_COLUMNS:
        if column != "outcome":
            spared = "AND run_id != 'whole'" if table == "jobs" else ""
            change(filled, f"UPDATE {table} SET {column} = substr({column}, 1, 9) || x'ff' WHERE {which} {spared}")
    broker.start()
    client = subscribe()
    service.start(simulated=True, mqtt={"port": broker.port})
    assert (outcome(damaged)["status"], outcome("whole")["status"]) == ("failed", "done")
    assert "its entry in service.sqlite is damaged" in outcome(damaged)["error"]
    assert client.first(f"{ended}/summary") == outcome(ended)["summary"]
    assert client.first("whole/summary")
    assert not client.on("episodes/gpu")
    assert "a message for episodes/gpu is damaged, and is lost" in service.log
    assert ask("status")["healthy"]


async def read_all(ledger, run_id):
    jobs, results, ended = await ledger.unfinished(), await ledger.results(), await ledger.outcome(run_id)
    assert all(job.experiment.get("device", "auto").isprintable() for job in jobs)
    assert not ended or ended.keys() >= {"status", "error", "summary", "text"}
    list(metrics._results(results))
    return [job.origin for job in jobs], ended, results, [*map(as_json, await ledger.episodes())]


@pytest.mark.parametrize(("place", "column"), list(enumerate([JSON_COLUMNS[at] for at in (0, 1, 4, 5)])))
async def test_no_damaged_byte_or_other_value_stops_a_reader(filled, place, column):
    table, name, which = column
    ((run_id,),) = change(filled, "SELECT run_id FROM jobs WHERE outcome NOT NULL")
    ((whole,),) = change(filled, f"SELECT CAST({name} AS BLOB) FROM {table} WHERE {which}")

    async def read_with(stored):
        change(filled, f"UPDATE {table} SET {name} = CAST(? AS TEXT) WHERE {which}", stored)
        return (await read_all(ledger, run_id))[place]

    with contextlib.closing(Ledger(filled)) as ledger:
        assert await read_with(whole) not in ([DAMAGED], [], None)
        for stored in (b"", b"7", b"null", b"[]", b"{}", b"[" * 10**5, whole[:-1], whole.replace(b"e", b"\xff", 1)):
            assert await read_with(stored) in ([DAMAGED], [], None)
        for at in range(0, min(len(whole), 700), 5):
            await read_with(whole[:at] + b"x" + whole[at + 1 :])


@pytest.mark.parametrize("kept_bytes", [50, 4096, 9000, -4096, -1])
async def test_a_truncated_file_is_set_aside_whole(filled, kept_bytes):
    (filled / FILE).write_bytes(cut := (filled / FILE).read_bytes()[:kept_bytes])
    with contextlib.closing(Ledger(filled)) as ledger:
        (aside,) = filled.glob(f"{FILE}.unreadable-*")
        assert (await ledger.unfinished(), aside.read_bytes(), aside.name in ledger.loss) == ([], cut, True)


def test_the_service_goes_on_when_its_file_is_truncated_before_or_under_it(service, filled):
    os.truncate(filled / FILE, 9000)
    service.start()
    assert ["It was set aside" in x for x in ask("status")["problems"]] == [True]
    ask("pause")
    waiting = submit(QUICK)
    for kept_bytes in (9000, 0):
        os.truncate(filled / FILE, kept_bytes)
        ask("mark_start", label="any")
    ask("resume")
    assert outcome(waiting)["status"] == "done"
    assert len(list(filled.glob(f"{FILE}.unreadable-*"))) == 3
    assert ask("status")["healthy"]
