"""How the process of a worker or a tool is started."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmscope.formats import shell
from gemmscope.worker.environment import HIDDEN, hints_at_secret, without_secrets

Variables = Mapping[str, str | None]  # a value of None unsets the variable
_FLAG = r"--?[\w-]+"
_FILE = r"[\w./~-]+\.\w{1,4}"  # such as forward_pass.py
_SHORTEST_SECRET = 6
_COUNT = re.compile(r"(tokens|passes)$")


def safe_words(words: Sequence[str]) -> list[str]:
    """Return a command line without the secrets in `NAME=value`, `--flag value`, URLs and scripts."""
    safe = []
    for before, word in zip(["", *words], words, strict=False):
        assignments = dict(re.findall(r"\b([A-Z_][A-Z0-9_]*)=([^\s,]*)", word))
        if re.fullmatch(_FLAG, before) and hints_at_secret(before) and not _COUNT.search(before):
            safe.append(HIDDEN)
        elif not re.fullmatch(f"{_FLAG}|{_FILE}", word) and (
            hints_at_secret(word) or HIDDEN in without_secrets(assignments).values()
        ):
            name = re.match(r"[\w-]+=(?=[^=])", word)
            safe.append((name[0] if name else "") + HIDDEN)
        else:
            safe.append(word)
    return safe


def script_words(script: str) -> list[str]:
    try:
        return shell.split(script)
    except ValueError:
        return script.split()


def scrubbed(output: str, argv: Sequence[str], env: Mapping[str, str]) -> str:
    """Return a command's output, without the secrets that it was given."""
    words = [word for argument in argv for word in script_words(argument)]
    hidden = [
        word.partition("=")[2] or word for word, safe in zip(words, safe_words(words), strict=True) if word != safe
    ]
    for secret in [*hidden, *(value for name, value in env.items() if hints_at_secret(name) and "PWD" not in name)]:
        output = output.replace(secret, HIDDEN) if len(secret) >= _SHORTEST_SECRET else output
    return output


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
        label = shell.local()[0].command(words)
        if self.library != "default":
            label += f" ({self.library})"
        if self.fresh:
            label += " (fresh process)"
        return label.strip() or "default"

    def command(self, words: Sequence[str], more: Variables) -> tuple[list[str], Variables]:
        """Return the command that runs `words` in this setup, and the variables to start it with."""
        variables = {**dict(self.env), **more}
        if not (self.launcher and variables):
            return [*self.launcher, *words], variables
        # A launcher may not pass its environment on, so set the variables inside it, with `env`.
        unset = [word for name, value in variables.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={value}" for name, value in variables.items() if value is not None]
        return [*self.launcher, "env", *unset, *assigned, *words], {}
