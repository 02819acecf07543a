"""The service's state and marks, for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from gemmscope.report.text import fixed, number, paragraph, table


def doing(job: Mapping[str, Any]) -> str:
    if progress := job["progress"]:
        return f"{progress['arm']}, {number(progress['tflops'])} TFLOP/s, {progress['spent_share']:.0%} of budget"
    return f"waits for {job['waiting_for']}" if job["waiting_for"] else job["state"]


def status(state: Mapping[str, Any]) -> Iterator[str]:
    replay = " Its readings are a REPLAY of a recording." if state["replay"] else ""
    held = " Its jobs are paused." if state.get("jobs_paused") and state["state"] == "online" else ""
    yield from paragraph(f"{state['node']} is {state['state']}.{held}{replay}")
    yield from (line for problem in state["problems"] for line in paragraph(problem, "Problem: ", "  "))
    gpus = [
        (
            gpu["device"],
            *(fixed(sample.get(column), ".0f") for column in ("core_mhz", "power_w", "power_limit_w", "temp_c")),
            "-" if sample.get("limiters") is None else ",".join(sample["limiters"]) or "none",
            gpu["name"] or "-",
        )
        for gpu in state["gpus"]
        for sample in [gpu["sample"] or {}]
    ]
    yield from ["", *(table(("GPU", "MHz", "W", "limit", "°C", "limiters", "name"), gpus, (0, 5, 6)) or ["No GPU."])]
    jobs = [(job["run_id"], job["name"], job["device"] or "-", doing(job)) for job in state["jobs"]]
    yield from ["", *(table(("run", "name", "device", "state"), jobs, range(4)) or ["No jobs."])]
    if state["marks"]:
        yield from paragraph(f"Open marks: {', '.join(state['marks'])}")
    if mqtt := state["mqtt"]:
        counts = "{sent} samples sent, {pending} pending, {dropped} dropped; {unsent_summaries} summaries unsent"
        yield from paragraph(f"MQTT is {'connected' if mqtt['connected'] else 'down'}: {counts.format_map(mqtt)}.")


def mark(marked: Mapping[str, Any]) -> Iterator[str]:
    yield from paragraph(f"{marked['label']} lasted {(marked['end_ns'] - marked['start_ns']) / 1e9:.1f} s.")
    for device in marked["devices"]:
        energy = "" if device["energy_j"] is None else f", {number(device['energy_j'] / 1e3)} kJ"
        yield from ["", f"{device['device']}: {device['seen_s']:.1f} s seen{energy}"]
        ranges = {name: x for name, x in device.items() if isinstance(x, dict) and name != "limiter_shares"}
        rows = [(name, *(f"{value:.0f}" for value in x.values())) for name, x in ranges.items()]
        yield from (f"  {line}" for line in table(("", "min", "mean", "max"), rows))
        shares = device["limiter_shares"]
        active = ", ".join(f"{name} {share:.0%} of the time" for name, share in (shares or {}).items()) or "none"
        yield f"  limiters: {'unknown' if shares is None else active}"
    if not marked["devices"]:
        yield "No GPU was sampled in that time."
