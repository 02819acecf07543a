"""The dashboard over a week of eight simulated GPUs: how quickly it loads, and what that does to the service.

    python benchmarks/dashboard.py [FOLDER]

FOLDER gets screenshots. Needs Mosquitto and Chromium, and no GPU.
"""

import asyncio
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil

from gemmscope.model.episode import CardRatings, Episode, Process, Seconds, Spell, Throttling
from gemmscope.model.recording import Sample, group_by
from gemmscope.service.channel import ask
from gemmscope.store import background
from gemmscope.store.ledger import Ledger
from gemmscope.telemetry.source import PIDS, Device, Probe

ROOT = Path(__file__).parent.parent
GPUS = [f"0000:{bus:02x}:00.0" for bus in (0x18, 0x2A, 0x3A, 0x5D, 0x9A, 0xAB, 0xBA, 0xDB)]
CARD = CardRatings("Simulated H100", None, 700.0, False, 1980.0)
WEEK_S, STEP_S, LOADS, QUIET_S = 7 * 86400, 20, 15, 12
# MHz, W, the limit, °C and the limiter
STATES = {
    "idle": (345, 72, 700, 33, None),
    "light": (1980, 390, 700, 55, None),
    "busy": (1590, 688, 700, 68, "power"),
    "heat": (1290, 590, 700, 89, "thermal"),
    "power_cap": (1050, 396, 400, 54, "power"),
}
NOW = dict(zip(GPUS, ("busy", "busy", "heat", "light", "idle", "busy", "busy", "idle"), strict=True))
FAULTS = {GPUS[2]: "heat", GPUS[5]: "power_cap"}
WHO = [("python", "user1"), ("torchrun", "user2"), ("vllm", "user3"), ("hipblaslt-bench", "user1")]


def reading(state, chance):
    mhz, power_w, limit_w, temp_c, limiter = STATES[state]
    return {
        "core_mhz": mhz * (chance.gauss(1, 0.015) if limiter else 1),
        "power_w": power_w * chance.gauss(1, 0.015),
        "power_limit_w": limit_w,
        "temp_c": round(chance.gauss(temp_c, 0.6)),
        "busy_share": float(state != "idle"),
        "limiters": (limiter,) if limiter else (),
    }


def serve(config):
    from gemmscope.service import daemon

    def gpu(address):
        def read():
            return reading(NOW[address], random) | {PIDS: []}

        ratings = {"default_power_limit_w": 700.0, "max_core_mhz": 1980.0}
        return Device(address, CARD.name, "1", "test", address, [Probe("sensors", 0.01, read)], ratings=ratings)

    daemon.serve(Path(config), [lambda warn: SimpleNamespace(devices=[*map(gpu, GPUS)], close=lambda: None)])


def episode(device, state, from_s, to_s, chance):
    mhz, power_w, limit_w, temp_c, limiter = STATES[state]
    process = Process(chance.randrange(10**4, 10**6), *chance.choice(WHO), str(from_s // 600 % 10**6))
    facts = {"core_mhz": mhz, "power_w": power_w, "temp_c": temp_c, "processes": (process,), "card": CARD}
    if state in FAULTS.values():
        facts |= {"abnormal": True, "causes": (state,), "cost_s": Seconds(0, 0.25 * (to_s - from_s))}
        facts["throttling"] = Throttling(to_s - from_s, mhz, power_w, limit_w, None, False)
        spell = Spell(state, limiter, from_s * 10**9, to_s * 10**9, 0, to_s - from_s, facts["cost_s"].high, 0.25)
        facts |= {"faults": (state,), "spells": (spell,)}
    return Episode(device, "closed", from_s * 10**9, to_s * 10**9, limiter, limiter_shares={}, **facts)


def store_week(home):
    """Every minute has its sums, though of fewer samples than the service takes."""
    chance, now_s, episodes = random.Random(1), int(time.time()), []
    with contextlib.closing(background.Background(home, create=True)) as store:
        for device in GPUS:
            from_s, working = now_s - WEEK_S, False
            while from_s < now_s:
                working, state = not working, chance.choice(("busy", "busy", "light"))
                state = FAULTS.get(device, state) if chance.random() < 0.25 else state
                state, to_s = state if working else "idle", min(now_s, from_s + chance.randrange(600, 8 * 3600))
                to_s = min(now_s, to_s + 4 * 3600) if state == "busy" else to_s
                times_s = range(from_s, to_s, STEP_S)
                store.append([background.pack([Sample(x * 10**9, device, **reading(state, chance)) for x in times_s])])
                episodes += [episode(device, state, from_s, to_s, chance)] * working
                from_s = to_s
    with contextlib.closing(Ledger(home)) as ledger:
        asyncio.run(ledger.save_episodes(episodes, [], {}))


def store_nights():
    from nights import keep, night

    chance = random.Random(1)
    for day in range(20):
        run = night(day, chance, "data/normal", work=1.06 if day >= 13 else 1.0)
        started_ns = time.time_ns() - (20 - day) * 86400 * 10**9
        keep(replace(run, meta=run.meta.updated(started_ns=started_ns)))


def gaps(home, from_ns, to_ns):
    ask("flush")
    with background.reading(home, print) as store:
        by_device = group_by(lambda x: x.device, store.between(from_ns, to_ns))
    gaps_ms = [(b.t_ns - a.t_ns) / 1e6 for own in by_device.values() for a, b in pairwise(own)]
    return f"samples a median of {statistics.median(gaps_ms):.0f} ms apart, and at most {max(gaps_ms):.0f} ms"


def measure(tab, address, home, process):
    from_ns = time.time_ns()
    time.sleep(QUIET_S)
    print(f"Unvisited: {gaps(home, from_ns, time.time_ns())}; {process.memory_info().rss / 1e6:.1f} MB")
    from_ns, loads_s, cpu_s = time.time_ns(), [], sum(process.cpu_times()[:2])
    for _ in range(LOADS):
        began_s = time.monotonic()
        size_bytes = len(tab.goto(f"{address}?span=week").body())
        loads_s.append(time.monotonic() - began_s)
        assert tab.locator(".gpu svg").count() == 3 * len(GPUS)
    first_s, *rest_s = loads_s
    cpu_s = (sum(process.cpu_times()[:2]) - cpu_s) / LOADS
    print(f"The week, {size_bytes / 1e3:.0f} kB: first {first_s:.2f} s, then a median of", end=" ")
    print(f"{statistics.median(rest_s):.2f} s and at most {max(rest_s):.2f} s; {cpu_s:.2f} s of the service's CPU")
    print(f"Meanwhile: {gaps(home, from_ns, time.time_ns())}; {ask('status')['sampling']['dropped']} dropped")
    for page in ("runs", "report?run=day-019", "history?name=nightly"):
        began_s = time.monotonic()
        assert tab.goto(address + page).ok
        print(f"{page}: {time.monotonic() - began_s:.2f} s")
    numpy = any("numpy" in x.path for x in process.memory_maps())
    print(f"Afterwards: {process.memory_info().rss / 1e6:.1f} MB, {'with' if numpy else 'without'} NumPy")


def photograph(tab, address, folder):
    shots = {"wide": (1440, "?span=week"), "narrow": (390, "?span=week"), "history": (1100, "history?name=nightly")}
    for name, (width, page) in (shots | {"one": (1100, f"?gpu={GPUS[2]}")}).items():
        tab.set_viewport_size({"width": width, "height": 900})
        tab.goto(address + page)
        tab.screenshot(path=folder / f"{name}.png", full_page=True)


def main(pictures=None):
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/service")]
    from rig import QUICK, Broker, Service, free_port, submit

    from browser import new_tab

    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        home, port = Path(name, "home"), free_port()
        os.environ["GEMMSCOPE_HOME"] = str(home)
        store_nights()
        store_week(home)
        broker, service = Broker(Path(name)), Service(Path(name))
        stack.callback(broker.stop)
        stack.callback(service.stop)
        broker.start()
        nightly = {"experiment": "nightly", "at": time.strftime("%H:00", time.localtime(time.time() + 6 * 3600))}
        settings = {"experiments": {"nightly": QUICK}, "schedules": [nightly]}
        service.configure(mqtt={"port": broker.port}, metrics={"port": port}, **settings)
        with Path(name, "service.log").open("w") as log:
            service.process = subprocess.Popen([sys.executable, __file__, "--serve", service.config], stderr=log)
        service.until(lambda status: status["gpus"])
        tab = stack.enter_context(new_tab())
        measure(tab, address := f"http://127.0.0.1:{port}/", home, psutil.Process(service.process.pid))
        if pictures:
            ask("hold")
            submit(QUICK | {"name": "attention shapes"})
            photograph(tab, address, Path(pictures))


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(*sys.argv[1:])
