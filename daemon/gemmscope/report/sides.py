"""Fast and slow launches' logs for the terminal: what separates them, how sure that is, and how to try each side."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmscope.analysis.explain.logged import listed
from gemmscope.analysis.explain.words import counted, first_few
from gemmscope.analysis.measure.kernel_log import Site
from gemmscope.external.sides import LoggedSides, SidePin
from gemmscope.formats import shell
from gemmscope.formats.shell import Shell
from gemmscope.report.cutting import ROW_LIMIT, more, short_names
from gemmscope.report.text import WIDTH, paragraph, table

_NAMED_LOGS = 8
# PyTorch asks the library that it loaded, and states it as VERSION-REVISION.
_ASK = "import torch; print(dict(torch.cuda.tunable.get_validators())['HIPBLASLT_VERSION'].partition('-')[2])"


def _shapes(sides: LoggedSides, sites: Sequence[Site]) -> str:
    share = sides.sorting.log.share(sites)
    amount = "under 0.1%" if (share or 0) < 0.001 else f"{share:.1%}"
    return counted(len(sites), "shape") + ("" if share is None else f" ({amount} of the logged work)")


def _weight(sides: LoggedSides) -> Iterator[str]:
    """Yield how strong the evidence is that some kernel choices separate the sides."""
    sorting = sides.sorting
    if len(sides.fast) == len(sides.slow) == 1:
        yield (
            "Two logs alone do not show which of the differing choices matters, or that any does: choices also vary"
            " with no effect. More logs rule those out: give them with --fast and --slow."
        )
        return
    odds = f"p = {sorting.chance:.2g}, allowing for every choice that varied"
    if sorting.beyond_chance:
        yield f"That is unlikely to be chance ({odds})."
    else:
        yield f"With so few logs that may be chance ({odds}); it takes four to six for each side."
    if len(sorting.tracking) > 1:
        yield "These choices move together, so the logs do not show which of them matters."
    yield "Something else that varies with the choice is not excluded until each side is forced."


def _answer(sides: LoggedSides) -> Iterator[str]:
    sorting, unshared = sides.sorting, sides.unshared
    if sorting.tracking:
        yield f"The fast and the slow side ran other solutions for {_shapes(sides, [*sorting.tracking])}."
        yield from _weight(sides)
    elif sorting.others:
        yield "No single choice separates the fast logs from the slow. Several together may, or something not logged."
    elif len(unshared) < len(sorting.log.picks):
        yield "All logs ran the same solutions on the shapes that they share, so they do not show the cause."
    else:
        yield "No shape is in every log."
    if sorting.others:
        yield f"Set aside, since the choice varied within a side: {_shapes(sides, sorting.others)}."
    if unshared:
        yield f"Not judged, since some log lacks them: {_shapes(sides, unshared)}, as {listed(unshared[:1])}."
    if sides.several_builds:
        yield "The logs are of different builds of hipBLASLt, so more than the choice differs."


def _choices(sides: LoggedSides) -> list[str]:
    choices, parting = sides.sorting.varied(accused=False), len(sides.sorting.tracking)
    shown = choices[:ROW_LIMIT]
    names = [name for x in shown for name in (*x.fast, *x.slow)]
    short = dict(zip(names, short_names(names, WIDTH // 3), strict=True))
    rows = [
        (
            x.problem,
            *(first_few(map(short.__getitem__, side), 2) for side in (x.fast, x.slow)),
            "set aside" * (at >= parting),
        )
        for at, x in enumerate(shown)
    ]
    return [*table(("problem", "fast", "slow", ""), rows, range(4)), *more(len(choices), len(shown))]


def _revision(pin: SidePin) -> Iterator[str]:
    if pin.revision_source in ("given", "log"):
        whose = "that you gave" if pin.revision_source == "given" else "that the logs state"
        yield from paragraph(f"They hold only for the revision of hipBLASLt {whose}: {pin.revision or '(empty)'}")
        return
    guess = "It is left empty, which suits only a build that has none, such as Debian's."
    if pin.revision_source == "installed":
        guess = f"They name that of the ROCm installed here, {pin.revision!r}, but PyTorch brings its own hipBLASLt."
    yield from paragraph(
        "First check line 1 of each: hipBLASLt silently ignores a file that does not name its git revision, and the"
        f' logs do not state that. {guess} Put yours after "Git Version: ", or give --hipblaslt-revision. The'
        " program's own Python prints it:"
    )
    yield f'  python -c "{_ASK}"'  # which all three shells read alike


def _settings(pin: SidePin) -> list[str]:
    """Return the lines for cmd and PowerShell in any case, since the logs may come from another machine."""

    def spell(one: Shell) -> list[str]:
        return [
            one.setting(name, path) if one in shell.local() else one.setting_to_file(name, Path(path).name)
            for name, path in pin.variables.items()
        ]

    return shell.for_each(spell, [*dict.fromkeys((*shell.local(), Shell.CMD, Shell.POWERSHELL))])


def _trying(pins: Sequence[SidePin]) -> Iterator[str]:
    yield f"Wrote an override file for each side in {Path(pins[0].file).parent}"
    yield from (*_revision(pins[0]), "")
    for pin in pins:
        yield from (f"To try the {pin.side} side's solutions:", *(f"  {line}" for line in _settings(pin)), "")
    copied = "" if Shell.CMD in shell.local() else "On Windows, first change to a folder with copies of the files. "
    yield from paragraph(
        f"{copied}Start the program from that shell, four times a side. If its speed follows the file, these choices"
        " are the cause, and the fast file is the fix. If not, check that it was used: set HIPBLASLT_LOG_MASK to 161,"
        " and give the file and the new log to `gemmscope inspect`, which must find the same solutions."
    )


def lines(sides: LoggedSides, lead: Sequence[str]) -> Iterator[str]:
    yield from [*paragraph(" ".join(lead)), ""] if lead else []
    yield from (*paragraph(" ".join(_answer(sides))), "")
    if sides.sorting.tracking or sides.sorting.others:
        yield from (*_choices(sides), "")
    yield from paragraph(first_few(sides.fast, _NAMED_LOGS), "Fast: ", "  ")
    yield from paragraph(first_few(sides.slow, _NAMED_LOGS), "Slow: ", "  ")
    if sides.pins:
        yield from ("", *_trying(sides.pins))
    yield from [""] if sides.notes else []
    for note in sides.notes[:ROW_LIMIT]:
        yield from paragraph(note, "Note: ", "  ")
    yield from more(len(sides.notes), ROW_LIMIT)
