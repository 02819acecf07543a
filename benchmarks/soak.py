"""A day of 8 GPUs at 10 Hz through the real service, accelerated: its memory over time, and its store at the end.

The sampler, the store, the MQTT link and Mosquitto are real. The readings repeat real recordings, and the samples'
times are stretched to 10 Hz. Run: .venv/bin/python benchmarks/soak.py [HOURS]
"""

import itertools
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil

ROOT = Path(__file__).parent.parent
RECORDINGS = ("data", "same", "both", "hungry", "halfbound", "sgemm", "neighbour", "burst")
STEP_NS = 10**8
TICKS_A_SECOND = 1500


def serve(config: Path, ticks: int) -> None:
    from gemmscope.formats.recording_folder import read_samples
    from gemmscope.model.recording import Sample, as_dict
    from gemmscope.service import daemon
    from gemmscope.telemetry import sampler
    from gemmscope.telemetry.source import Device, Probe

    chance, counter, origin_ns = random.Random(0), itertools.count(), time.time_ns() - ticks * STEP_NS

    def readings(name: str):
        samples = read_samples(ROOT / "tests/recordings" / name / "telemetry.csv", Sample, print)[::10]
        energy_j = 0.0
        for tick, sample in enumerate(itertools.cycle(samples)):
            # Milliwatts and an energy counter, as NVML gives them, so that the store has no easier time than in life.
            power_w, average_w = (round(x + chance.random(), 3) for x in (sample.power_w, sample.power_avg_w))
            energy_j += power_w / 10
            found = as_dict(sample) | {"power_w": power_w, "power_avg_w": average_w}
            found["energy_j"] = None if tick % 5 else round(energy_j, 3)
            yield {name: value for name, value in found.items() if name not in ("t_ns", "device")}

    def source(warn):
        names = {f"replay-{number}": partial(next, readings(name)) for number, name in enumerate(RECORDINGS)}
        devices = [Device(name, None, None, "replay", name, [Probe(name, 0, read)]) for name, read in names.items()]
        return SimpleNamespace(devices=devices, close=list)

    sampler.now_ns = lambda: origin_ns + next(counter) // len(RECORDINGS) * STEP_NS + chance.randrange(200_000)
    daemon.serve(config, [source])


def main(hours: float) -> None:
    sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/service")]
    from rig import Broker, Service

    from gemmscope.service.channel import ask

    ticks = round(hours * 36_000)
    wanted = ticks * len(RECORDINGS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["GEMMSCOPE_HOME"] = str(folder / "home")
        broker, service = Broker(folder), Service(folder)
        service.configure(mqtt={"port": broker.port, "batch": "200ms"}, telemetry={"period": 1 / TICKS_A_SECOND})
        broker.start()
        service.process = psutil.Popen([sys.executable, __file__, "serve", service.config, str(ticks)])
        try:
            for eighth in range(1, 9):
                while (status := service.until(bool))["mqtt"]["produced"] < wanted * eighth / 8:
                    time.sleep(1)
                print(
                    f"{hours * eighth / 8:4.1f} h: {service.process.memory_info().rss / 1e6:.1f} MB resident",
                    flush=True,
                )
            ask("pause")
            ask("flush")
            status = service.until(lambda status: not status["mqtt"]["pending"])
        finally:
            service.process.terminate()
            service.process.wait()
            broker.stop()
        size_bytes, stored = (folder / "home/telemetry.sqlite").stat().st_size, status["store"]["stored"]
        print(f"store: {stored:,} samples in {size_bytes / 1e6:.0f} MB, {size_bytes / stored:.1f} bytes each")
        print({stage: status[stage] for stage in ("sampling", "store", "mqtt")})


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main(float(sys.argv[1]) if sys.argv[1:] else 24)
