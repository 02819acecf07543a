"""The two ways in which a command fails, and the way in which it warns."""

from collections.abc import Callable

Warn = Callable[[str], None]


class InputError(Exception):
    """Something that the user gave is wrong. The message names the place and the cause."""


class RunError(Exception):
    """The input was sound, but the work could not be done."""
