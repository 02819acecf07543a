"""Lines for the user to paste at the prompt of sh, cmd or PowerShell, in which their text stays text.

Summaries and stored runs hold sh's spelling on every system. What shows them calls `respelt`.
"""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from enum import Enum

_STDIN = "/dev/stdin"
_SCRATCH = "gemmscope-input.yaml"  # in the temporary folder, since Windows has no name for standard input
_BARE = re.compile(r"--?[a-z][\w-]*|--|[\w./\\][\w./\\:+-]*%?", re.ASCII | re.IGNORECASE)  # in cmd and PowerShell
_SINGLE_QUOTES, _EXPANDED = "'\u2018\u2019\u201a\u201b", '$`"\u201c\u201d\u201e'  # to PowerShell


def _argument(word: str, apart: str = "") -> str:
    """Return it as a Windows program reads one. The characters of `apart` stand outside the quotes."""

    def escaped(match: re.Match[str]) -> str:
        # A doubled quote, unlike \", does not mislead the shell about what is inside.
        return 2 * match[1] + {'"': '""', "": ""}.get(match[2], f'"{match[2]}"')

    return '"' + re.sub(rf'(\\*)(["{apart}]|\Z)', escaped, word) + '"'


def _cmd_word(word: str) -> str:
    # Nothing escapes a % within quotes, but no variable's name starts with a quote.
    return word if _BARE.fullmatch(word) else _argument(word, "%" if "%" in word[:-1] else "")


def _cmd_text(text: str) -> str:
    """Return it for `set` and `echo`, which keep quotes. A caret after a % spoils the variable's name."""
    return re.sub(r'[\^&|<>()"]|(?<=%).', r"^\g<0>", text)


def _powershell_text(text: str) -> str:
    return "'" + re.sub(f"[{_SINGLE_QUOTES}]", r"\g<0>\g<0>", text) + "'"


def _powershell_word(word: str) -> str:
    if _BARE.fullmatch(word):
        return word
    return _powershell_text(word) if set(word) & set(_EXPANDED) else f'"{word}"'  # as cmd has it, where that is safe


def _powershell_command(program: str, *words: str) -> str:
    start = program if _BARE.fullmatch(program) else f"& {_powershell_word(program)}"
    # Before 7.3, PowerShell garbles these. Later ones are told to pass arguments on as it does, and we quote for it.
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
        """Return the line that sets a variable. Without `export`, sh's is one to put before a command."""
        if self is Shell.SH:
            return f"{'export ' * export}{name}={shlex.quote(value)}"
        if self is Shell.CMD:
            return f"set {name}={_cmd_text(value)}" if set(value) & set('%"') else f'set "{name}={value}"'
        return f"$env:{name} = {_powershell_text(value)}"

    def setting_to_file(self, name: str, file: str) -> str:
        """Return the line that sets a variable to the whole path of one of our files in the current folder."""
        return {
            Shell.SH: f'export {name}="$PWD/{file}"',
            Shell.CMD: f'set "{name}=%CD%\\{file}"',
            Shell.POWERSHELL: f'$env:{name} = "$PWD\\{file}"',
        }[self]

    def given_file(self, words: Sequence[str], text: str) -> str:
        """Return the lines that run a command of plain words, with a file of that ASCII text as the last."""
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
    """Return this system's shells. On Windows, nothing tells for sure which of the two the user has."""
    return (Shell.CMD, Shell.POWERSHELL) if sys.platform == "win32" else (Shell.SH,)


def split(script: str) -> list[str]:
    """Return its words, as this system's shell finds them."""
    words = shlex.shlex(script, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if local()[0] is Shell.CMD:  # to which a backslash and an apostrophe are plain characters
        words.escape, words.quotes = "", '"'
    return list(words)


def for_each(spell: Callable[[Shell], Sequence[str]], shells: Sequence[Shell] = ()) -> list[str]:
    """Return the lines of these shells, or of the local ones; under each one's name, unless all agree."""
    spelt = {shell: list(spell(shell)) for shell in shells or local()}
    first, *others = spelt.values()
    if all(lines == first for lines in others):
        return first
    return [line for shell, lines in spelt.items() for line in (f"In {shell.value}:", *(f"  {x}" for x in lines))]


def settings(variables: Mapping[str, str], export: bool = True) -> list[str]:
    return for_each(lambda shell: [shell.setting(name, value, export) for name, value in variables.items()])


def respelt(line: str) -> list[str]:
    """Return a line that `Shell.SH` made, for the local shells. Any other stays as it is."""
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
