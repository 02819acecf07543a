"""The manual's links lead somewhere, and it names what the command has."""

import re
from collections import Counter

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from commands import ROOT
from gemmscope.cli.app import SECTIONS, app

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("tests/*/README.md"))]
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def links(page):
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_every_link_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in found
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert found and not broken


def test_the_readme_lists_every_page():
    assert set(MANUAL[1:]) <= {path for path, _ in links(MANUAL[0])}


def test_the_manual_names_every_command_and_only_real_flags():
    text = "\n".join(page.read_text() for page in MANUAL)
    found = dict(commands(get_command(app)))
    assert "fleet run" in found
    assert not [name for name in found if not re.search(rf"(`|gemmscope ){name}\b", text)]
    for name, command in found.items():
        real = {x for one in command.params for x in (*one.opts, *one.secondary_opts)} | {"--help"}
        lines = re.findall(rf"gemmscope {name} ([^`\n#|]*)", text)
        typed = {x for line in lines for x in re.findall(r"(?<!\S)--\w[\w-]*", re.sub(r'".*"|(^| )-- .*', "", line))}
        assert typed <= real, name


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < 30_000


def test_help_lists_every_command_once():
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(get_command(app).commands)


@pytest.mark.parametrize("group", [[], ["fleet"], ["miopen"]], ids=str)
def test_help_gives_each_command_one_whole_line(group):
    text = CliRunner().invoke(app, [*group, "--help"], terminal_width=78).output
    rows = re.findall(r"^  (?!-).*", text.partition("Options:")[2].partition("\n\n  Start")[0], re.MULTILINE)
    assert rows and all(re.fullmatch(r"  \w+ +\w.*[^.]\.", row) for row in rows), text
