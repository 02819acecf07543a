"""How a worker's process is started."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gemmscope.worker.environment import HIDDEN, without_secrets


def safe_words(words: Sequence[str]) -> list[str]:
    """A command line without the secrets in `NAME=value`, `--flag value` and URLs."""
    safe = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.rpartition("=") if word.count("=") < 2 else word.partition("=")
        flag = before if before.startswith("-") and "=" not in before else ""
        hidden = HIDDEN in without_secrets({flag: word, word if equals else "": value}).values()
        safe.append(f"{name if '://' not in name else ''}{equals}{HIDDEN}" if hidden else word)
    return safe


@dataclass(frozen=True)
class Setup:
    python: str | None = None
    launcher: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    library: str = "default"
    fresh: bool = False  # a new process for each trial

    @property
    def label(self) -> str:
        words = safe_words(
            [*(f"{name}={value}" for name, value in self.env), *self.launcher, *filter(None, [self.python])]
        )
        return (
            shlex.join(words) + f" ({self.library})" * (self.library != "default") + " (fresh process)" * self.fresh
        ).strip() or "default"
