"""Readable names for programs, such as mode=1 for 1 and train.py for python. JSON keeps the stored names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gemmscope.formats import shell
from gemmscope.model.recording import Recording

_BARE_VALUE = re.compile(r"[-+]?\.?\d[\d.e+-]*|true|false|on|off|yes|no", re.IGNORECASE)
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*(\.exe)?|torchrun|(ba|z)?sh")
_SCRIPT = re.compile(r"[^-].*\.(py|sh)")


def _program(words: Sequence[str]) -> str:
    """Return the program's name or, for an interpreter, that of its script or module."""
    for before, word in pairwise(words if _INTERPRETER.fullmatch(words[0]) else ()):
        if before == "-c":
            break
        if before == "-m" or _SCRIPT.fullmatch(word):
            return word
    return words[0]


def title(name: str, command: str) -> str:
    """Return a bare value with the flag or the program that takes it, and an interpreter's name as its script's."""
    try:
        words = [os.path.basename(word) or word for word in shell.split(command)]  # noqa: PTH119
    except ValueError:
        return name
    if words[:1] == [name]:
        return _program(words)
    if name not in words or not _BARE_VALUE.fullmatch(name):
        return name
    before = words[: words.index(name)]
    if re.fullmatch(r"--?[^\W\d][\w-]*", before[-1]):
        return f"{before[-1].lstrip('-')}={name}"
    program = [word for word in before if "=" not in word]
    return f"{_program(program)} {name}" if program else name


def titled(recording: Recording) -> Recording:
    """Return it with its programs under their titles, if those tell them apart."""
    meta = recording.meta
    if meta.kind not in ("watch", "compare"):
        return recording
    commands = {trial.arm: trial.setup or "" for trial in recording.trials}
    titles = {name: title(name, command) for name, command in commands.items()}
    if list(titles) == list(titles.values()) or len(set(titles.values())) < len(titles):
        return recording
    baseline = meta.baseline and titles.get(meta.baseline, meta.baseline)
    return replace(
        recording,
        trials=[replace(trial, arm=titles[trial.arm]) for trial in recording.trials],
        meta=meta.updated(arms=[titles.get(str(x), x) for x in meta.arms], baseline=baseline),
    )
