"""Sweeps through the real stages and analysis, on a simulated GPU whose curve is known."""

import asyncio
import math
from dataclasses import asdict, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gemmscope.experiment import sweeping
from gemmscope.experiment.session import TrialResult
from gemmscope.model.errors import InputError
from gemmscope.model.recording import Batch, Batches, Recording, Trial
from gemmscope.model.run_meta import RunMeta
from gemmscope.workflows.sweep import SweepRequest

MULTIPROCESSORS, CACHE_BYTES = 132, 50 * 2**20
TILED = "nvjet_sm90_tst_128x256_64x4_2x1_v_bz_coopA_TNN"


def smooth(gemm):
    """Cycles: a fixed start, and then a steady rate."""
    return 5000 + gemm.flop / 450_000


def sweep(shapes, curve, seed=0, scatter=0.003, counted=True, outliers=0.0):
    """`curve` takes the GEMM and the levels, and gives any of cycles, mhz, kernel and correct."""
    random, experiment = np.random.default_rng(seed), SweepRequest(shapes, [], [], [], None, None, {"seed": seed})
    worker = {"multiprocessors": MULTIPROCESSORS, "cache_bytes": CACHE_BYTES}
    recording = Recording(meta=RunMeta.from_json({"run_id": "simulated", "kind": "sweep", "workers": [worker]}))

    class Target:
        def __init__(self, pool, gemm, arm, kernel, pause_s, part, checks):
            self.gemm, self.arm, self.part = gemm, arm, part

        async def measure(self, seconds):
            facts = {"cycles": smooth(self.gemm), "mhz": 1700, "kernel": "plain"} | curve(self.gemm, self.arm.levels)
            disturbed = random.uniform(1, 1.6) if random.random() < outliers else 1
            cycles = facts.pop("cycles") * disturbed * math.exp(scatter * random.normal())
            time_ns = 1e3 * cycles / facts.pop("mhz") * math.exp(0.02 * random.normal())
            rows = [Batch(at, round(100 * time_ns), 100, round(100 * cycles) if counted else None) for at in range(4)]
            trial = Trial("", self.arm.name, 0, 1, "0000:05:00.0", part=self.part, **asdict(self.gemm), **facts)
            yield TrialResult(trial, Batches(rows))

    async def save(result):
        recording.trials.append(replace(result.trial, trial=str(len(recording.trials))))
        recording.batches[recording.trials[-1].trial] = result.batches

    async def find(setup, gemm, *_, **__):
        if not curve(gemm, {"kernel": "alternative", "cache": "warm"}):
            raise InputError("there is no other kernel")
        return {"id": "1"}

    watcher = SimpleNamespace(step=lambda text: None)
    session = SimpleNamespace(recording=recording, notes=[], watcher=watcher, save=save, unlock_unused=mock.AsyncMock())
    pool = SimpleNamespace(session=session, experiment=experiment.experiment("bf16", []), on_cpu=False, ask=find)
    with mock.patch.object(sweeping, "WorkerTarget", Target):
        asyncio.run(sweeping.Sweep(pool).run())
    recording.meta = recording.meta.updated(notes=session.notes)
    return recording


def on_a_smooth_curve(seed, points=200):
    """Throughput rises with the size, and may sag again. Noise runs from that of cycles to that of a shared CPU."""
    random = np.random.default_rng([seed, 1])
    first, step, counted = random.choice([64, 512, 2048]), random.choice([1, 8, 32]), bool(seed % 2)
    start, sag = 10 ** random.uniform(3, 5), random.uniform(0, 0.15)

    def curve(gemm, levels):
        return {"cycles": (start + gemm.flop / 450_000) * (1 + gemm.m / 2048) ** sag}

    noise = {"scatter": 10 ** random.uniform(-3, -1.7 if counted else -1.1), "outliers": random.choice([0, 0.05])}
    return sweep([f"{first}:{first + step * (points - 1)}:{step}"], curve, seed, counted=counted, **noise)
