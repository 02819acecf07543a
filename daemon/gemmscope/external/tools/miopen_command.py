"""MIOpenDriver's arguments, by which both its own output and MIOpen's log name a convolution."""

import re
from functools import lru_cache

from gemmscope.external.records import Record
from gemmscope.external.tools import fields

COMMAND = re.compile(r"MIOpenDriver(?:\.exe)? +(\w+ .*)")
_DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16", "convint8": "int8"}
_NOT_PROBLEM = re.compile(r" (?:-[tSiVwsPoC]|--(?:time|solution|iter|verify|wall|search|printconv)) \S+")
_PAIRS = re.compile(r"(?: -\S+ \S+)*")
# The flags in the order of MIOpen's log. Each has the log's spelling, the driver's other spelling, and the default.
_FLAGS = [
    ("-n", "--batchsize", "100"), ("-c", "--in_channels", "3"),
    ("--in_d", "-!", "32"), ("-H", "--in_h", "32"), ("-W", "--in_w", "32"), ("-k", "--out_channels", "32"),
    ("--fil_d", "-@", "3"), ("-y", "--fil_h", "3"), ("-x", "--fil_w", "3"),
    ("--pad_d", "-$", "0"), ("-p", "--pad_h", "0"), ("-q", "--pad_w", "0"),
    ("--conv_stride_d", "-#", "1"), ("-u", "--conv_stride_h", "1"), ("-v", "--conv_stride_w", "1"),
    ("--dilation_d", "-^", "1"), ("-l", "--dilation_h", "1"), ("-j", "--dilation_w", "1"),
    ("--spatial_dim", "-_", "2"),
    ("--in_layout", "-I", ""), ("--fil_layout", "-f", ""), ("--out_layout", "-O", ""),
    ("-m", "--mode", "conv"), ("-g", "--group_count", "1"),
]  # fmt: skip
_OF_DATA = {"-d", "--in_data", "-e", "--weights", "-D", "--dout_data", "-G", "--gpualloc"}
_IN_KEY = {"-F", *_OF_DATA, *(name for name, _, _ in _FLAGS)}  # any other flag, such as a cast, may change the key
_AXES = (
    ("--in_d", "--fil_d", "--pad_d", "--conv_stride_d", "--dilation_d"),
    ("-H", "-y", "-p", "-u", "-l"),
    ("-W", "-x", "-q", "-v", "-j"),
)
_PLAIN_LAYOUTS = {2: "NCHW", 3: "NCDHW"}


def _split(arguments: str) -> tuple[str, dict[str, str] | None]:
    """Return the driver's command and its flags. The flags are None unless all are flag-value pairs."""
    command, *words = arguments.split() or [""]
    is_plain = _PAIRS.fullmatch("".join(f" {word}" for word in words))
    return command, dict(zip(words[::2], words[1::2], strict=True)) if is_plain else None


def _named(arguments: str) -> str:
    return _NOT_PROBLEM.sub("", " ".join(arguments.split()))


def as_logged(arguments: str) -> str:
    """Return typed arguments as MIOpen logs them, less the direction, so that one convolution has one name."""
    command, given = _split(_named(arguments))
    if command not in _DTYPES or given is None:
        return re.sub(r" -F \d", "", arguments)
    flags = {name: given.pop(name, given.pop(other, default)) for name, other, default in _FLAGS}
    unsaid = ("--spatial_dim", *_AXES[0]) if flags["--spatial_dim"] == "2" else ()
    shown = [
        f"{name} {value}"
        for name, value in (flags | given).items()
        if name not in (*unsaid, "-F", "--forw") and value not in ("", *_PLAIN_LAYOUTS.values())
    ]
    return " ".join([command, *shown])


def _database_key(dtype: str, flags: dict[str, str]) -> str | None:
    """Return a plain convolution's find-db key. None for int8, whose key needs the output type, which no flag gives."""
    names = _AXES if "--in_d" in flags else _AXES[1:]
    wanted = ("-n", "-c", "-k", "-g", "-F", *(name for axis in names for name in axis))
    sizes = {name: size for name in wanted if (size := fields.size(flags.get(name))) is not None}
    if len(sizes) < len(wanted) or flags.get("-m") != "conv" or dtype == "int8" or flags.keys() - _IN_KEY:
        return None
    axes = [[sizes[name] for name in axis] for axis in names]
    inputs, taps, pads, strides, dilations = zip(*axes, strict=True)
    if not all(strides) or (direction := sizes["-F"]) not in (1, 2, 4):
        return None
    outputs = [(x + 2 * pad - dilation * (tap - 1) - 1) // stride + 1 for x, tap, pad, stride, dilation in axes]
    order, plain = 1 if direction == 1 else -1, _PLAIN_LAYOUTS[len(axes)]
    first, second = ["-".join(map(str, x)) for x in ((sizes["-c"], *inputs), (sizes["-k"], *outputs))][::order]
    tap, pad, stride, dilation = ("x".join(map(str, x)) for x in (taps, pads, strides, dilations))
    layouts = [flags.get(f"--{name}_layout", plain) for name in ("in", "fil", "out")][::order]
    return (
        f"{first}-{tap}-{second}-{sizes['-n']}-{pad}-{stride}-{dilation}-0-"
        f"{plain if set(layouts) == {plain} else '-'.join(layouts)}-{dtype.upper()}-{' FB W'[direction]}"
        + (f"_g{sizes['-g']}" if sizes["-g"] > 1 else "")
    )


@lru_cache(4096)
def problem(arguments: str, solution: str | None = None) -> Record:
    """Return the problem that arguments name, when spelled as in MIOpen's log."""
    words = _named(arguments)
    command, flags = _split(words)
    dtype = _DTYPES.get(command)
    details = fields.known(db_key=_database_key(dtype, flags) if dtype and flags else None)
    key = f"MIOpenDriver {words}" if words else None
    return Record("miopen", dtype=dtype, key=key, solution=solution, details=details)
