"""Rules of the architecture that no linter holds."""

import ast
from collections import Counter

from commands import ROOT
from gemmscope.model.summary import Verdict
from gemmscope.report import plain, wording

PACKAGE = ROOT / "daemon/gemmscope"


def nodes(pattern):
    return ((path, node) for path in PACKAGE.glob(pattern) for node in ast.walk(ast.parse(path.read_text())))


def test_a_class_name_stands_once():
    counts = Counter(node.name for _, node in nodes("**/*.py") if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_analysis_reads_a_trials_evidence_and_not_how_it_was_timed():
    names = [(path.name, node.id) for path, node in nodes("analysis/**/*.py") if isinstance(node, ast.Name)]
    assert [entry for entry in names if entry[1] in ("PROCESS", "REPORTED", "REGION")] == []


def test_every_verdict_has_its_words():
    assert set(plain.SENTENCES) == set(wording.VERDICTS) == set(Verdict)
