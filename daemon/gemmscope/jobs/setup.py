"""How a worker's process is started."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmscope.worker.environment import HIDDEN, hints_at_secret, without_secrets

_FLAG = r"--?[\w-]+"


def safe_words(words: Sequence[str]) -> list[str]:
    """A command line without the secrets in `NAME=value`, `--flag value`, URLs and scripts."""
    safe = []
    for before, word in zip(["", *words], words, strict=False):
        assignments = dict(re.findall(r"\b([A-Z_][A-Z0-9_]*)=([^\s,]*)", word))
        if re.fullmatch(_FLAG, before) and hints_at_secret(before):
            safe.append(HIDDEN)
        elif not re.fullmatch(_FLAG, word) and (
            hints_at_secret(word) or HIDDEN in without_secrets(assignments).values()
        ):
            name = re.match(r"[\w-]+=(?=[^=])", word)
            safe.append((name[0] if name else "") + HIDDEN)
        else:
            safe.append(word)
    return safe


def safe_assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in without_secrets(variables).items()]


@dataclass(frozen=True)
class Setup:
    python: str | None = None
    launcher: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    library: str = "default"
    fresh: bool = False  # a new process for each trial

    @property
    def label(self) -> str:
        words = [*safe_assignments(dict(self.env)), *safe_words(self.launcher), *filter(None, [self.python])]
        return (
            shlex.join(words) + f" ({self.library})" * (self.library != "default") + " (fresh process)" * self.fresh
        ).strip() or "default"
