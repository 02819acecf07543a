"""Shows a run's progress on stderr: a live bar on a terminal, and plain lines elsewhere."""

import contextlib
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gemmscope.experiment.session import Live
from gemmscope.report.text import number, paragraph, printable


class Display:
    def __init__(self, live: bool = True, quiet: bool = False) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, force_jupyter=False, markup=False, highlight=False, emoji=False
        )
        columns = TextColumn("{task.description}", markup=False), BarColumn(12), TimeElapsedColumn()
        on_terminal = live and not quiet and self._console.is_terminal
        self._bar = Progress(
            *columns, console=self._console, transient=True, refresh_per_second=5, disable=not on_terminal
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with contextlib.suppress(OSError):
                self._bar.stop()

    def step(self, text: str) -> None:
        self._bar.update(self._task, description=printable(text))
        if self._bar.disable and not self._console.quiet:
            with contextlib.suppress(OSError):  # a closed log must not end the run
                print(printable(text), file=self._console.file, flush=True)

    def cause(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._console.print(*paragraph(text, hanging="  "), sep="\n", soft_wrap=True)

    def live(self, state: Live) -> None:
        readings = [f"{value:4.0f} {unit}" for value, unit in ((state.core_mhz, "MHz"), (state.power_w, "W")) if value]
        pace = f"{number(state.tflops)} TFLOP/s" if state.tflops else f"{number(state.time_us)} µs"
        text = "  ".join([f"{printable(state.arm):20.20}", pace, *readings])
        self._bar.update(self._task, description=text, total=1, completed=min(state.spent_share, 0.999))
