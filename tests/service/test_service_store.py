"""The service's telemetry file: its minutes, its versions, and damage to it."""

import asyncio
import contextlib
import shutil
import sqlite3
import time

import pytest

from commands import ROOT, gemmscope
from gemmscope.analysis.measure.workload import Range
from gemmscope.model.clock import now_ns
from gemmscope.model.recording import Sample
from gemmscope.service.archive import Archive
from gemmscope.service.channel import ask
from gemmscope.service.config import Telemetry
from gemmscope.store.background import FILE, Background, pack, reading
from gemmscope.store.ledger import Ledger
from gemmscope.store.minutes import MINUTE_NS
from gemmscope.workflows import stored

EVER = (0, 2**62)


def damage(home, chunk):
    with contextlib.closing(sqlite3.connect(home / FILE)) as db, db:
        data = bytearray(db.execute("SELECT data FROM chunks WHERE id = ?", (chunk,)).fetchone()[0])
        data[len(data) // 2] ^= 0xFF
        db.execute("UPDATE chunks SET data = ? WHERE id = ?", (data, chunk))


def test_minutes_add_up_over_chunks_and_go_with_the_samples(tmp_path):
    store, half_ns = Background(tmp_path, create=True), MINUTE_NS // 2
    store.append([pack([Sample(0, "a", core_mhz=1000)]), pack([Sample(1, "b", temp_c=50)])])
    store.append([pack([Sample(half_ns, "a", core_mhz=1500, power_w=90), Sample(3 * half_ns, "a", core_mhz=500)])])
    store.append([pack([Sample(4 * half_ns, "a", core_mhz=700)])])
    assert store.summed(0, 1) == {
        "a": {"core_mhz": Range(1000, 1500, 2500, 2), "power_w": Range(90, 90, 90, 1)},
        "b": {"temp_c": Range(50, 50, 50, 1)},
    }
    assert store.summed(0, 9)["a"]["core_mhz"] == Range(500, 1500, 3700, 4)
    store.prune(before_ns=4 * half_ns, max_bytes=10**9)
    assert store.summed(0, 9) == {"a": {"core_mhz": Range(700, 700, 700, 1)}}
    store.prune(before_ns=0, max_bytes=0)
    assert store.summed(0, 9) == {}


def test_a_reader_leaves_the_first_format_and_the_service_upgrades_it(home):
    shutil.copytree(ROOT / "tests/formats/service-1", home)
    with reading(home, pytest.fail) as store:
        samples = list(store.between(*EVER))
    assert (home / FILE).read_bytes() == (ROOT / "tests/formats/service-1" / FILE).read_bytes()
    store = Background(home, create=True)
    store.append([pack([new := Sample(MINUTE_NS, "new", temp_c=40)])])
    assert samples and list(store.between(*EVER)) == [*samples, new]
    assert store.summed(1, 1) == {"new": {"temp_c": Range(40, 40, 40, 1)}}


def test_the_services_second_formats_open_whole(home):
    shutil.copytree(ROOT / "tests/formats/service-2", home)

    async def read(ledger):
        return await ledger.unfinished(), await ledger.episodes(), await ledger.all_marks(), await ledger.next_unsent()

    with contextlib.closing(Ledger(home)) as ledger:
        (job,), (episode,), marks, unsent = asyncio.run(read(ledger))
    assert (job.name, episode.limiter, episode.temp_c, unsent.topic) == ("gemm", "thermal", 89, "episodes/replay-0")
    assert [(x.label, x.end_ns is None) for x in marks] == [("closed", False), ("open", True)]
    store = Background(home, create=True)
    assert len(list(store.between(*EVER))) == 53
    assert store.summed(0, 2**40)["replay-0"]["core_mhz"] == Range(1140, 1890, 75615, 53)


def test_a_damaged_chunk_is_skipped_counted_and_named(service, home, tmp_path):
    service.start(simulated=True)
    start_ns = ask("mark_start", label="job")["start_ns"]
    service.until(lambda status: (status["gpus"][0]["sample"] or {}).get("t_ns", 0) > start_ns)
    ask("pause")
    ask("flush")
    with reading(home, pytest.fail) as store:
        left = [x for x in store.between(*EVER) if x.device != "0000:01:00.0"]
    damage(home, 1)
    named = "1 damaged chunk: chunk 1 (0000:01:00.0, from 20"
    done = gemmscope("telemetry", tmp_path / "all.csv")
    assert f"Wrote {len(left)} samples" in done.stdout and named in done.stderr
    done = gemmscope("mark", "stop", "job")
    assert "0000:02:00.0" in done.stdout and named in done.stderr
    assert named in gemmscope("explain", "--at", time.strftime("%F %H:%M", time.localtime(start_ns / 1e9))).stderr
    status = ask("status")
    assert status["store"]["damaged_chunks"] == 1 and named in status["problems"][0]


def test_diff_names_a_damaged_chunk(home):
    trace = ROOT / "tests/decoder_traces/base/base-2.json.gz"
    start_ns = stored.read(trace, pytest.fail).trials[0].start_ns
    home.mkdir()
    Background(home, create=True).append([pack([Sample(start_ns, "gpu", core_mhz=1000)])])
    damage(home, 1)
    assert "1 damaged chunk: chunk 1 (gpu" in gemmscope("diff", trace, trace).stderr


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[: len(x) // 2], lambda x: x[:-9], lambda x: x[:50], lambda x: b"?" * len(x)],
    ids=["half", "last page", "header", "no database"],
)
@pytest.mark.parametrize("while_open", [False, True])
async def test_an_unreadable_file_is_set_aside(home, spoil, while_open):
    shutil.copytree(ROOT / "tests/formats/service-2", home)
    archive = Archive(home, Telemetry) if while_open else None
    (home / FILE).write_bytes(spoilt := spoil((home / FILE).read_bytes()))
    archive = archive or Archive(home, Telemetry)
    archive.add([new := Sample(now_ns(), "gpu", temp_c=40)])
    await archive.aclose()
    (aside,) = home.glob(f"{FILE}.*")
    assert aside.read_bytes() == spoilt
    assert not archive.error and aside.name in archive.losses[0]
    with reading(home, pytest.fail) as store:
        assert list(store.between(*EVER)) == [new]
