"""Quotes command lines for the user to paste into sh, cmd or PowerShell, so that the shell expands nothing in them.

Summaries and stored runs hold the sh form on every system. Code that shows such a line calls `respelt`.
"""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum

_STDIN = "/dev/stdin"
_SCRATCH = "gemmscope-input.yaml"  # written to the temporary folder, since Windows has no /dev/stdin
# A word that needs no quotes in cmd or PowerShell.
_BARE = re.compile(r"--?[a-z][\w-]*|--|[\w./\\][\w./\\:+-]*%?", re.ASCII | re.IGNORECASE)
# PowerShell's single quotes, and the characters that are special within its double quotes.
_SINGLE_QUOTES, _EXPANDED = "'\u2018\u2019\u201a\u201b", '$`"\u201c\u201d\u201e'


def _argument(word: str, apart: str = "") -> str:
    """Quote a word as Windows programs parse an argument. The characters in `apart` are put outside the quotes."""

    def escaped(match: re.Match[str]) -> str:
        # A doubled quote, unlike \", does not confuse the shell about which text is quoted.
        return 2 * match[1] + {'"': '""', "": ""}.get(match[2], f'"{match[2]}"')

    return '"' + re.sub(rf'(\\*)(["{apart}]|\Z)', escaped, word) + '"'


def _cmd_word(word: str) -> str:
    # A % cannot be escaped within quotes, so put it outside them: no variable's name starts with a quote.
    return word if _BARE.fullmatch(word) else _argument(word, "%" if "%" in word[:-1] else "")


def _cmd_text(text: str) -> str:
    """Escape text for cmd's `set` and `echo`, which keep quotes. A caret after a % prevents variable expansion."""
    return re.sub(r'[\^&|<>()"]|(?<=%).', r"^\g<0>", text)


def _powershell_text(text: str) -> str:
    return "'" + re.sub(f"[{_SINGLE_QUOTES}]", r"\g<0>\g<0>", text) + "'"


def _powershell_word(word: str) -> str:
    if _BARE.fullmatch(word):
        return word
    return _powershell_text(word) if set(word) & set(_EXPANDED) else f'"{word}"'  # cmd's quoting, where that is safe


def _powershell_command(program: str, *words: str) -> str:
    start = program if _BARE.fullmatch(program) else f"& {_powershell_word(program)}"
    # PowerShell before 7.3 garbles these arguments. Quote them for that behaviour, and make later versions use it.
    garbled = [x for x in words if not x or '"' in x or (x.endswith("\\") and re.search(r"\s", x))]
    quoted = (_powershell_text(_argument(x)) if x in garbled else _powershell_word(x) for x in words)
    line = " ".join([start, *quoted])
    return f"& {{ $PSNativeCommandArgumentPassing = 'Legacy'; {line} }}" if garbled else line


class Shell(Enum):
    SH = "sh"
    CMD = "cmd"
    POWERSHELL = "PowerShell"

    def command(self, words: Sequence[str]) -> str:
        if self is Shell.SH:
            return shlex.join(words)
        if self is Shell.CMD:
            return " ".join(map(_cmd_word, words))
        return _powershell_command(*words)

    def setting(self, name: str, value: str, export: bool = True) -> str:
        """Return the line that sets a variable. For sh without `export`, return a prefix for a command."""
        if self is Shell.SH:
            return f"{'export ' * export}{name}={shlex.quote(value)}"
        if self is Shell.CMD:
            return f"set {name}={_cmd_text(value)}" if set(value) & set('%"') else f'set "{name}={value}"'
        return f"$env:{name} = {_powershell_text(value)}"

    def setting_to_file(self, name: str, file: str) -> str:
        """Return the line that sets a variable to the absolute path of our `file` in the current folder."""
        return {
            Shell.SH: f'export {name}="$PWD/{file}"',
            Shell.CMD: f'set "{name}=%CD%\\{file}"',
            Shell.POWERSHELL: f'$env:{name} = "$PWD\\{file}"',
        }[self]

    def given_file(self, words: Sequence[str], text: str) -> str:
        """Return the lines that run the plain `words`, with a file holding the ASCII `text` as last argument."""
        command, lines = self.command(words), text.removesuffix("\n").split("\n")
        if self is Shell.CMD:
            path = f'"%TEMP%\\{_SCRATCH}"'
            echoes = (f"{'>>' if at else '>'}{path} echo:{_cmd_text(line)}" for at, line in enumerate(lines))
            return "\n".join([*echoes, f"{command} {path}"])
        if self is Shell.POWERSHELL:
            path = f'"$env:TEMP\\{_SCRATCH}"'
            content = ", ".join(map(_powershell_text, lines))
            return f"Set-Content -LiteralPath {path} {content}\n{command} {path}"
        if lines[1:]:
            return "\n".join([f"{command} {_STDIN} <<'END'", *lines, "END"])
        return f"echo {shlex.quote(lines[0])} | {command} {_STDIN}"


def local() -> tuple[Shell, ...]:
    """Return this system's shells. On Windows that is both, since we cannot tell for sure which the user has."""
    return (Shell.CMD, Shell.POWERSHELL) if sys.platform == "win32" else (Shell.SH,)


def split(script: str) -> list[str]:
    """Split a command line into words, as this system's shell would."""
    words = shlex.shlex(script, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if local()[0] is Shell.CMD:  # cmd treats backslashes and apostrophes as ordinary characters
        words.escape, words.quotes = "", '"'
    return list(words)


def for_each(spell: Callable[[Shell], Sequence[str]], shells: Sequence[Shell] = ()) -> list[str]:
    """Return `spell`'s lines for `shells` (by default the local ones), under each shell's name if they differ."""
    spelt = {shell: list(spell(shell)) for shell in shells or local()}
    first, *others = spelt.values()
    if all(lines == first for lines in others):
        return first
    return [line for shell, lines in spelt.items() for line in (f"In {shell.value}:", *(f"  {x}" for x in lines))]


def settings(variables: Mapping[str, str], export: bool = True) -> list[str]:
    return for_each(lambda shell: [shell.setting(name, value, export) for name, value in variables.items()])


def respelt(line: str) -> list[str]:
    """Rewrite a line that `Shell.SH` made for the local shells. Any other line is returned unchanged."""
    try:
        first, *rest = words = shlex.split(line)
    except ValueError:
        return [line]
    name, _, value = first.partition("=")
    spellings: list[Callable[[Shell], str]] = [
        lambda shell: shell.setting(name, value, export=False) if name.isidentifier() else "",
        lambda shell: shell.given_file(rest[2:-1], rest[0]) if rest else "",
        lambda shell: shell.command(words),
    ]
    spell = next((x for x in spellings if x(Shell.SH) == line), None)
    return for_each(lambda shell: spell(shell).split("\n")) if spell else [line]
