"""The report of `doctor`, for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gemmscope.report.text import fixed, paragraph, printable, table

_MARKS = {True: "ok", False: "NO", None: "--"}


def _checks(checks: Sequence[Mapping[str, Any]], indent: str) -> Iterator[str]:
    for check in checks:
        first, *more = f"{check['check']}: {check['detail']}".splitlines()  # a worker's last output may follow
        yield from paragraph(first, f"{indent}{_MARKS[check['ok']]}  ", indent + "    ")
        for line in [*more, *(check["remedy"] or "").splitlines()]:
            # An indented line is a command, which must stay whole to be pasted.
            yield from [f"{indent}    {printable(line)}"] if line.startswith(" ") else paragraph(line, indent + "    ")


def alarms(report: Mapping[str, Any]) -> Iterator[str]:
    for gpu in report["gpus"]:
        if failed := [check["check"] for check in gpu["checks"] if check["misleads"]]:
            yield f"VERDICTS ON {gpu['device']} CAN BE WRONG. It failed: {', '.join(failed)}."


def lines(report: Mapping[str, Any]) -> Iterator[str]:
    yield from _checks(report["checks"], "")
    for gpu in report["gpus"]:
        driver = f", driver {gpu['driver']}" if gpu["driver"] else ""
        yield from ["", *paragraph(f"{gpu['device']} {gpu['name'] or ''}{driver}, read through {gpu['source']}")]
        yield from (line for remark in dict.fromkeys(gpu["remarks"]) for line in paragraph(remark, "  "))
        yield from _checks(gpu["checks"], "  ")
        rows = [
            (x["field"], "yes" if x["present"] else "no", fixed(x["refresh_ms"], ".0f"), fixed(x["read_us"], ".0f"))
            for x in gpu["fields"]
        ]
        yield from ["", *(f"  {line}" for line in table(("field", "present", "refresh ms", "read µs"), rows, (0, 1)))]
        state = "under load" if gpu["under_load"] else "while idle"
        yield from paragraph(f"Measured {state}. A field whose value did not change shows no refresh rate.", "  ")
    for alarm in alarms(report):
        yield from ["", *paragraph(alarm)]
