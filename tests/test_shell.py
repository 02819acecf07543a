"""Lines to paste: each shell that this machine has reads them, and summaries show those of the local ones."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from gemmscope.analysis.summarize import summarize
from gemmscope.formats import shell
from gemmscope.formats.shell import Shell
from gemmscope.model.recording import Recording
from gemmscope.model.run_meta import RunMeta
from gemmscope.report import markdown, terminal
from gemmscope.report.html import page
from gemmscope.workflows.report import repeat

WORDS = [
    *("plain", "a b", "2%", "%PATH%", "%PATH:a=b%", "50% of 60%", "^a^^b", "a&b|c<d>e(f)", "it's", "$HOME `x` $(y)"),
    *("a,b;c=d", "-a.b", "--x=1 2", "@a", "#x", "0x10", "*", "~", "{a}", "--", r"took ([\d.]+) ms", r"C:\%OS%\b"),
    *("", 'say "hi" & x', '%"%', 'a\\"b', "C:\\a b\\"),
]
PROMPTS = {Shell.SH: ["sh"], Shell.CMD: ["cmd"], Shell.POWERSHELL: ["pwsh", "-NoProfile", "-Command", "-"]}
SHOW = """
import json, os, sys
words = sys.argv[1:]
with open("words", "w") as seen:
    json.dump([words, [os.environ.get(f"V{at}", "") for at in range(len(words))]], seen)
"""
COPY = r"""
import os, sys
with open(sys.argv[1].replace("\\", os.sep)) as given, open("text", "w") as seen:
    seen.write(given.read())
"""


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(shell, "local", lambda: (Shell.CMD, Shell.POWERSHELL))


@pytest.mark.parametrize("one", Shell)
def test_text_stays_text(one, tmp_path):
    if not shutil.which(PROMPTS[one][0]):
        pytest.skip(f"needs {one.value}")
    text = "".join(f"  key: {word}.\n" for word in WORDS) + "\nlast: 1\n"
    lines = [one.setting(f"V{at}", word) for at, word in enumerate(WORDS)]
    lines += [one.command([sys.executable, "show.py", *WORDS]), one.given_file([sys.executable, "feed.py"], text)]
    (tmp_path / "feed.py").write_text(COPY)
    (tmp_path / "show.py").write_text(SHOW)
    (tmp_path / "typed").write_text("\n".join([*lines, "exit\n"]))
    with (tmp_path / "typed").open() as typed:
        variables = os.environ | {"TEMP": str(tmp_path), "POWERSHELL_TELEMETRY_OPTOUT": "1"}
        subprocess.run(PROMPTS[one], stdin=typed, cwd=tmp_path, env=variables, timeout=60, check=True)
    assert json.loads((tmp_path / "words").read_text()) == [WORDS, WORDS]
    assert (tmp_path / "text").read_text() == text


def test_the_spellings_of_windows(windows):
    assert shell.respelt("gemmscope analyze 'my run' --margin 2%") == ['gemmscope analyze "my run" --margin 2%']
    assert shell.respelt(Shell.SH.command([r"C:\a b\python", "%A%", "$x", 'a"b'])) == [
        "In cmd:",
        r'''  "C:\a b\python" ""%"A"%"" "$x" "a""b"''',
        "In PowerShell:",
        r"""  & { $PSNativeCommandArgumentPassing = 'Legacy'; & "C:\a b\python" "%A%" '$x' '"a""b"' }""",
    ]
    assert Shell.POWERSHELL.setting("A", "it\u2019s") == "$env:A = 'it\u2019\u2019s'"  # which it takes for a quote
    assert shell.settings({"A": "R&D's", "B": "%A%&"})[1:3] == ['''  set "A=R&D's"''', "  set B=%^A%^&"]


@pytest.mark.parametrize("line", ["", "it's", r"gemmscope watch -- C:\a.exe", "a | b", "a\nb"])
def test_a_line_that_we_did_not_spell_stays(line, windows):
    assert shell.respelt(line) == [line]


def test_every_view_of_a_summary_spells_its_lines_for_windows(windows):
    recording = Recording(meta=RunMeta(command="gemmscope watch -- 'a b' '$x'"))
    fed = Shell.SH.given_file(["gemmscope", "tune"], "problem: {m: 8}")
    findings = [r"To pin the fast kernels, set FILE='C:\a b.txt'", f"To try other kernels on this GEMM: `{fed}`"]
    summary, again = replace(summarize(recording), findings=findings), repeat(recording, "x", None, None)
    assert again.command.split("\n")[1::2] == ['  gemmscope watch -- "a b" "$x"', """  gemmscope watch -- "a b" '$x'"""]
    html = page.render(recording, summary, again).replace("&#34;", '"').replace("&#39;", "'")
    for text in (terminal.render(summary).plain, markdown.render(summary, again), html):
        assert r'set "FILE=C:\a b.txt"' in text and r"$env:FILE = 'C:\a b.txt'" in text
        assert r'gemmscope tune "%TEMP%\gemmscope-input.yaml"' in text and "/dev/stdin" not in text
