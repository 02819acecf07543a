"""`check` for the terminal, and as JUnit XML for a CI server."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from xml.etree import ElementTree

from gemmscope.analysis.explain.words import arm_on_problem, counted
from gemmscope.analysis.runs.check import Check, CheckResult
from gemmscope.analysis.runs.regression import Outcome
from gemmscope.model.summary import Comparison
from gemmscope.report import account, pasted, wording
from gemmscope.report.diff import account_lines, changes_lines, is_one_account, notes_lines
from gemmscope.report.text import paragraph

_WORDS = {
    Outcome.REGRESSION: "Regression",
    Outcome.UNDECIDED: "Too little evidence",
    Outcome.WARNING: "Passed with a warning",
    Outcome.PASS: "Passed",
}
_TROUBLES = {Outcome.REGRESSION: "failure", Outcome.UNDECIDED: "error"}
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'
JUNIT_START = f'{_DECLARATION}<testsuites name="gemmscope"'.encode()


def _sentence(result: CheckResult, comparison: Comparison | None) -> str:
    gap = f", {wording.change(comparison.time_ratio)}" if comparison else ""
    return (
        f"{arm_on_problem(result.problem or '', result.arm)}{gap}. {result.message}" if result.arm else result.message
    )


def _explained(check: Check) -> list[tuple[CheckResult, Comparison | None]]:
    return list(zip_longest(check.results, check.comparisons))


def _details(check: Check, result: CheckResult, comparison: Comparison | None, verbose: bool) -> Iterator[str]:
    yield from paragraph(f"{_WORDS[result.outcome]}: {_sentence(result, comparison)}", hanging="  ")
    if comparison and (verbose or result.outcome is not Outcome.PASS):
        yield from paragraph(account.in_plain_words(check, comparison), "  ")
        yield from account.lines(check, comparison, verbose)
    if comparison and comparison.next_steps and result.outcome in _TROUBLES:
        words, lines = pasted.respelt(f"Next: {' '.join(comparison.next_steps)}")
        yield from (*paragraph(words, "  "), *lines)


def check_lines(check: Check, verbose: bool = False) -> Iterator[str]:
    if is_one_account(check) and not verbose:
        messages = " ".join(x.message for x in check.results if x.outcome is check.outcome)
        yield from account_lines(check, paragraph(f"{_WORDS[check.outcome]}: {messages}", hanging="  "))
        return
    gravest_first = sorted(_explained(check), key=lambda x: (list(Outcome).index(x[0].outcome), x[0].arm is not None))
    if len(check.results) > 1:
        count = sum(result.outcome is check.outcome for result in check.results)
        yield from (f"{_WORDS[check.outcome]}: {count} of {counted(len(check.results), 'check')}.", "")
    for entry in gravest_first:
        yield from (*_details(check, *entry, verbose), "")
    yield from changes_lines(check)
    yield f"The margin is {100 * check.margin:g}%."
    yield from notes_lines(check, verbose)


def _case(group: str, name: str, trouble: str | None, message: str, details: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=group, name=name)
    ElementTree.SubElement(case, trouble or "system-out", {"message": message} if trouble else {}).text = details
    return case


def _suite(name: str, cases: list[ElementTree.Element]) -> str:
    troubles = [case[0].tag for case in cases]
    counts = {"tests": str(len(cases))} | {f"{kind}s": str(troubles.count(kind)) for kind in _TROUBLES.values()}
    root = ElementTree.Element("testsuites", {"name": "gemmscope"} | counts)
    ElementTree.SubElement(root, "testsuite", {"name": name} | counts).extend(cases)
    ElementTree.indent(root)
    # XML has no way to write most control characters, escaped or not.
    text = _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], ElementTree.tostring(root, "unicode"))
    return f"{_DECLARATION}{text}\n"


def as_junit(check: Check) -> str:
    cases = []
    for result, comparison in _explained(check):
        group, name = result.problem or "gemmscope", result.arm or result.message
        details = "\n".join([*_details(check, result, comparison, verbose=True), *changes_lines(check)])
        cases.append(_case(group, name, _TROUBLES.get(result.outcome), _sentence(result, comparison), details))
    return _suite(f"{check.run_id} against {check.against}", cases)


def error_as_junit(run: str, message: str) -> str:
    return _suite(run, [_case("gemmscope", "input", "error", message, message)])
