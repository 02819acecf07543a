"""The `gemmscope` command, and its exit statuses."""

import glob
import importlib
import io
import keyword
import os
import sys
from collections import Counter
from itertools import takewhile
from typing import Annotated, Any

import typer

import gemmscope
from gemmscope.cli import fleet, miopen, output
from gemmscope.cli.check import STATUSES
from gemmscope.model.errors import InputError, RunError

FAILED, BAD_INPUT = 1, 2
_CTRL_C = 130  # as Typer reports it
# The commands in --help, by what a user wants to do.
SECTIONS = {
    "Measure a GEMM": ("run", "sweep", "tune", "kernels", "doctor", "sample"),
    "Measure your own programs": ("compare", "launches", "watch"),
    "Read other tools' files": ("inspect", "import", "miopen"),
    "Work with stored runs": ("runs", "analyze", "report", "export", "diff", "check", "history"),
    "Run as a service": ("serve", "submit", "status", "top", "cancel", "pause", "resume", "fleet"),
    "Query the service's history": ("explain", "mark", "telemetry"),
}


class Overview(typer.core.TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(x.ljust(width), self.commands[x].get_short_help_str(200)) for x in names])


class Command(typer.core.TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the arguments without their Python types, which Typer would add."""
        records = [(x, record) for x in self.get_params(ctx) if (record := x.get_help_record(ctx))]
        for kind in ("argument", "option"):
            own = [(x, *record) for x, record in records if x.param_type_name == kind]
            if rows := [(x.metavar or name if kind == "argument" else name, about) for x, name, about in own]:
                with formatter.section(f"{kind.capitalize()}s"):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Warn of a flag whose earlier values are dropped. That is no error, since aliases and scripts rely on it."""
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter[Any](given).items():
            if count > 1 and not (flag.multiple or flag.is_flag):
                output.warn(f"{flag.opts[0]} was given {count} times; only the last counts: {values[flag.name]}")
        return super().parse_args(ctx, args)


class OfTheService(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if set(args).isdisjoint(ctx.help_option_names):
            from gemmscope import system

            if not system.RUNS_THE_SERVICE:  # before the user is asked to fix arguments in vain
                raise RunError(f"`{ctx.command_path}` needs Linux, as the service and its clients do")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=Overview,
    epilog="Start with `gemmscope run`, or `gemmscope analyze example` if you have no GPU. Each command has --help,"
    " which shows defaults in [brackets].",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, about, commands in (
    ("miopen", "Compare or audit MIOpen's tuning databases.", miopen.COMMANDS),
    ("fleet", "Run an experiment on many machines, and compare their GPUs.", fleet.COMMANDS),
):
    app.add_typer(group := typer.Typer(help=about, rich_markup_mode=None), name=name)
    for command in commands:
        group.command(cls=OfTheService if command in fleet.CLIENTS else Command)(command)
for name in {name for names in SECTIONS.values() for name in names} - {"miopen", "fleet"}:
    identifier = f"{name}_" if keyword.iskeyword(name) else name
    of_service = name in (*SECTIONS["Run as a service"], *SECTIONS["Query the service's history"])
    module, kind = ("service", OfTheService) if of_service else (identifier, Command)
    command = getattr(importlib.import_module(f"gemmscope.cli.{module}"), identifier)
    # The flags that follow a user's program are its own, even without the two dashes.
    app.command(name, cls=kind, context_settings={"allow_interspersed_args": name not in ("watch", "launches")})(
        command
    )


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Explain why a GEMM or a GPU program is slower in one case than another."""
    if version or not context.invoked_subcommand:
        print(f"gemmscope {gemmscope.__version__}" if version else context.get_help())
        raise typer.Exit


def _fail(status: int, message: str) -> int:
    output.warn(message)
    if "--json" in takewhile("--".__ne__, sys.argv):  # what follows is a watched command's
        output.print_json({"error": message})
    return status


def interrupted() -> int:
    return _fail(FAILED, "interrupted")


def _arguments() -> list[str]:
    """Return the arguments, with wildcards in file names expanded: Windows' shells leave that to the program."""
    words, reading = sys.argv[1:], (*SECTIONS["Read other tools' files"], *SECTIONS["Work with stored runs"])
    if os.name != "nt" or not words or words[0] not in reading:
        return words
    return [x for word in words for x in sorted(glob.glob(word.replace("[", "[[]"))) or [word]]  # noqa: PTH207


def run() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal still gets its summary
    try:
        # Typer would also expand variables, and wildcards in a pattern or in the user's own command.
        status = app(_arguments(), prog_name="gemmscope", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
    except InputError as error:
        return _fail(BAD_INPUT, str(error))
    except RunError as error:
        return _fail(FAILED, str(error))
    except MemoryError:
        return _fail(FAILED, "this machine has too little memory for that input")
    except typer.Abort:
        return interrupted()
    except OSError as error:
        from gemmscope import system

        if not system.is_broken_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return FAILED
    except Exception as error:
        # Typer's usage errors have no public class in common across its releases.
        if not hasattr(error, "format_message"):
            raise
        message = " ".join(error.format_message().split())  # it lists choices on lines of their own
        return _fail(BAD_INPUT, f"{message}{'' if message.endswith(('.', '?')) else '.'} See --help.")
    if status == _CTRL_C:
        return interrupted()
    return status if status in STATUSES.values() else FAILED if status else 0
