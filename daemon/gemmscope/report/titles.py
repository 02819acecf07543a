"""Readable names for programs, such as mode=1 for 1 and train.py for python. JSON keeps the stored names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gemmscope.formats import shell
from gemmscope.model.recording import Recording

PROGRAMS = ("watch", "compare")  # the kinds of run whose arms have titles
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


def _word_title(word: str, words: Sequence[str], alone: bool) -> str:
    if word not in words[1:] or not _BARE_VALUE.fullmatch(word):
        return word
    before = words[: words.index(word, 1)]
    if re.fullmatch(r"--?[^\W\d][\w-]*", before[-1]):
        return f"{before[-1].lstrip('-')}={word}"
    program = [x for x in before if "=" not in x]
    return f"{_program(program)} {word}" if program and alone else word


def title(name: str, command: str) -> str:
    """Return a bare value with the flag or the program that takes it, and an interpreter's name as its script's."""
    try:
        words = [os.path.basename(word) or word for word in shell.split(command)]  # noqa: PTH119
    except ValueError:
        return name
    if words[:1] == [name]:
        return _program(words)
    if name in words:
        return _word_title(name, words, alone=True)
    if name.startswith(whole := "+".join(words)) and words[1:]:  # one command against itself
        return " ".join(words[words.index(_program(words)) :]) + name.removeprefix(whole)
    parts = name.split("+")
    if not set(parts) <= set(words):
        return name
    # Equal values, as in 1+1, each belong to the flag before their own place.
    places = [at for at, word in enumerate(words) if word in parts]
    return " ".join(_word_title(words[at], words[max(0, at - 1) : at + 1], alone=False) for at in places)


def titles_of(recording: Recording) -> dict[str, str]:
    """Return the titles of its programs by their stored names; or none, unless the titles tell them apart."""
    if recording.meta.kind not in PROGRAMS:
        return {}
    commands = {trial.arm: trial.setup or "" for trial in recording.trials}
    titles = {name: title(name, command) for name, command in commands.items()}
    return {} if list(titles) == list(titles.values()) or len(set(titles.values())) < len(titles) else titles


def arm_name(recording: Recording, given: str | None, as_title: bool) -> str | None:
    """Return the stored name or the title of the arm that has `given` as either. Any other name stays as it is."""
    titles = titles_of(recording) if given else {}
    for name in sorted(titles, key=lambda name: name != given):  # a stored name goes before another arm's title
        if given in (name, titles[name]):
            return titles[name] if as_title else name
    return given


def titled(recording: Recording) -> Recording:
    """Return it with its programs under their titles."""
    if not (titles := titles_of(recording)):
        return recording
    meta = recording.meta
    baseline = meta.baseline and titles.get(meta.baseline, meta.baseline)
    return replace(
        recording,
        trials=[replace(trial, arm=titles[trial.arm]) for trial in recording.trials],
        meta=meta.updated(arms=[titles.get(str(x), x) for x in meta.arms], baseline=baseline),
    )
