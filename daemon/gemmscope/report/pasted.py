"""Commands at the end of a summary's sentences. They are written for sh, and respelt here for the local shell."""

import re

from gemmscope.formats import shell

_COMMAND = re.compile(r"(.*:) `([^`]*gemmscope [^`]*)`")
_SETTING = re.compile(r"(To pin [^,]*), set ([A-Z_]+=.*)")


def respelt(text: str) -> tuple[str, list[str]]:
    """Return the words and the lines for this system's shells; or the text alone, if it is right as it stands."""
    found = _COMMAND.fullmatch(text) or _SETTING.fullmatch(text)
    if not found or (lines := shell.respelt(found[2])) == [found[2]]:
        return text, []
    return f"{found[1].removesuffix(':')}:", [f"  {line}" for line in lines]


def split_command(text: str) -> tuple[str, list[str]]:
    """Return the words, and any command that ends them on lines of its own, to be copied."""
    words, lines = respelt(text)
    found = _COMMAND.fullmatch(text)
    return (found[1], [f"  {found[2]}"]) if found and not lines else (words, lines)
