"""What to call commands that the user has not named."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from gemmscope.experiment.spec import plan

_BARE_VALUE = re.compile(r"[-+]?\.?\d[\d.e+-]*|true|false|on|off|yes|no", re.IGNORECASE)
_RUNS_A_SCRIPT = re.compile(r"(python|pypy)[\d.]*(\.exe)?|torchrun|(ba|z)?sh")
_SCRIPT = re.compile(r"[^-].*\.(py|sh)")


def _short(word: str) -> str:
    return os.path.basename(word) or word  # noqa: PTH119


def of_one(argv: Sequence[str]) -> str:
    """Return the program's name or, for an interpreter, that of its script or module."""
    program = _short(argv[0])
    if _RUNS_A_SCRIPT.fullmatch(program):
        for before, word in pairwise(argv):
            if before == "-c":
                break
            if before == "-m" or _SCRIPT.fullmatch(word):
                return _short(word)
    return program or "command"


def _with_context(value: str, words: Sequence[str]) -> str:
    """Return a value such as 1 behind the flag or the program that it is given to."""
    before = words[: words.index(value)]
    if before and before[-1].startswith("-") and not _BARE_VALUE.fullmatch(before[-1]) and "=" not in before[-1]:
        return f"{before[-1].lstrip('-')}={value}"
    program = [word for word in before if "=" not in word]
    return f"{of_one(program)} {value}" if program else value


def of_several(commands: Sequence[Sequence[str]]) -> list[str]:
    """Name each command by the words that set it apart."""
    short = [[*map(_short, words)] for words in commands]
    used = short if len(set(map(tuple, short))) == len(short) else commands
    names = [
        _with_context(name, words) if name in words and _BARE_VALUE.fullmatch(name) else name
        for name, words in zip(plan.distinguishing("command", used), used, strict=True)
    ]
    return [name if name not in names[:at] else f"{name}-{at + 1}" for at, name in enumerate(names)]
