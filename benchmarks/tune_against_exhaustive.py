"""How long `tune` takes, and how far its pick is from the best in a sustained run of every candidate.

    python benchmarks/tune_against_exhaustive.py FOLDER

Needs a GPU, and under five minutes where the library offers about 8 candidates. Each stage's JSON goes into FOLDER.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

LIMIT_S = 285
START_UP_S = 20  # allowed for each exhaustive run
ROUNDS = 4
# Each with the length of an exhaustive trial: a lead-in and a period under the power limit, and half that below it.
PROBLEMS = {
    "skinny": ({"m": 512, "n": 32, "k": 7168, "dtype": "bf16", "trans_a": "T"}, 1.1),
    "square": ({"m": 8192, "n": 8192, "k": 8192, "dtype": "bf16", "trans_a": "T"}, 2.2),
}


def gemmscope(saved: Path, *arguments: object) -> tuple[dict, float]:
    began_s = time.monotonic()
    with saved.open("w") as out, saved.with_suffix(".log").open("w") as log:
        done = subprocess.run(
            [sys.executable, "-m", "gemmscope", *map(str, arguments), "--json"], stdout=out, stderr=log
        )
    if done.returncode:
        raise RuntimeError(saved.with_suffix(".log").read_text()[-1500:])
    return json.loads(saved.read_text()), time.monotonic() - began_s


def percent(ratio: dict | None) -> str:
    if not ratio:
        return "none"
    ends = f" ({ratio['low'] - 1:+.2%} to {ratio['high'] - 1:+.2%})" if ratio["low"] else ""
    return f"{ratio['value'] - 1:+.2%}{ends}"


def tune(folder: Path, name: str) -> dict:
    (path := folder / f"{name}.yaml").write_text(json.dumps({"problem": PROBLEMS[name][0]}))
    summary, wall_s = gemmscope(folder / f"{name}-tune.json", "tune", path)
    (found,) = summary["tuning"]["problems"]
    pick = next(x for x in found["kernels"] if x["id"] == found["pick"])
    print(f"{found['problem']}: tune took {wall_s:.1f} s; {found['outcome']}")
    print(f"  pick {pick['id']}: {pick['kernel']} [{pick['solution']}]")
    print(f"  gain of {found['challenger']} over the default: {percent(found['gain'])}")
    print(f"  a burst on ones picks {found['burst_pick']}; its cost: {percent(found['burst_cost'])}", flush=True)
    return found


def exhaust(folder: Path, name: str, tuned: dict, left_s: float) -> None:
    problem, trial_s = PROBLEMS[name]
    ids = [tuned["pick"], *(x["id"] for x in tuned["kernels"] if x["id"] != tuned["pick"])]  # the pick is the baseline
    budget_s = min(ROUNDS * len(ids) * (trial_s + 0.1), left_s - START_UP_S)
    if budget_s < len(ids) * trial_s:
        raise RuntimeError("no time is left for one round of every candidate")
    settings = {"problem": problem, "vary": {"kernel": ids}, "trial_time": trial_s, "budget": budget_s}
    (path := folder / f"{name}-exhaustive.yaml").write_text(json.dumps(settings))
    summary, _ = gemmscope(folder / f"{name}-exhaustive.json", "run", path)
    arms = sorted((arm for arm in summary["arms"] if arm["correct"]), key=lambda arm: arm["time_us"])
    # Ids are places in a list, so the pick is recognised by what ran.
    identity = next((x["kernel"], x["solution"]) for x in tuned["kernels"] if x["id"] == tuned["pick"])
    picked = [arm for arm in arms if (arm["kernel"], arm["solution"]) == identity]
    print(f"{tuned['problem']}: every candidate, {arms[0]['trials']} trials of {trial_s} s")
    against = {x["candidate"]: x["time_ratio"] for x in summary["comparisons"]}
    for arm in arms:
        gap = percent(against[arm["name"]]) if arm["name"] in against else "baseline"
        print(f"  {'*' if arm in picked else ' '} {arm['name']:9} {arm['time_us']:9.5g} us  {gap:30} {arm['kernel']}")
    if not picked:
        raise RuntimeError("the pick is not among the right kernels of this run")
    pick_us = sum(arm["time_us"] for arm in picked) / len(picked)
    print(f"  the pick (*) is {pick_us / arms[0]['time_us'] - 1:.2%} from the best", flush=True)


def main(folder: Path) -> int:
    end_s, tuned, failures = time.monotonic() + LIMIT_S, {}, 0
    folder.mkdir(parents=True, exist_ok=True)
    # One stage's failure must not cost the others. The longer exhaustive run has the first claim on the time.
    for name, is_exhaustive in [*((x, False) for x in PROBLEMS), *((x, True) for x in reversed(PROBLEMS))]:
        try:
            if not is_exhaustive:
                tuned[name] = tune(folder, name)
            elif name in tuned:
                exhaust(folder, name, tuned[name], end_s - time.monotonic())
        except RuntimeError as error:
            print(f"{name} failed: {error}", flush=True)
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
