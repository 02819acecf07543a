"""The kinds of value in an experiment, as people type them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from gemmscope.formats import shell
from gemmscope.jobs.benches import BENCHES, miopen_driver
from gemmscope.jobs.benches.bench import OWN_DATA
from gemmscope.model.recording import pci_address
from gemmscope.worker import patterns
from gemmscope.worker.patterns import Data
from gemmscope.worker.problem import TYPES
from gemmscope.worker.protocol import RefusedError

_NUMBER = r"(\d+(?:\.\d*|,\d{1,2})?|\.\d+)(e[+-]?\d{1,2})?"
_UNITS_S = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_UNITS_BYTES = {
    "": 1,
    "b": 1,
    **{f"{x}{i}b": (1024 if i else 1000) ** n for n, x in enumerate("kmgt", 1) for i in ("", "i")},
}
_TYPE_ALIASES = {
    **dict.fromkeys(("float64", "f64", "double"), "fp64"),
    **dict.fromkeys(("float32", "f32", "float", "single"), "fp32"),
    **dict.fromkeys(("float16", "f16", "half"), "fp16"),
    **dict.fromkeys(("f8", "e4m3"), "fp8"),
    "bfloat16": "bf16",
    "xf32": "tf32",
}


def _quantity(value: object, units: Mapping[str, float], wanted: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z%]*)", str(value).strip().lower())
    if not match or match[3] not in units or not (number := float(match[1].replace(",", ".") + (match[2] or ""))):
        raise ValueError(f"{value!r} is not {wanted}")
    if number >= 1e18:
        raise ValueError(f"{value!r:.40} is too large")
    return number * units[match[3]]


def seconds(value: object) -> float:
    return _quantity(value, _UNITS_S, "a time above zero, such as 500ms, 60s or 2min")


def size_bytes(value: object) -> int:
    return round(_quantity(value, _UNITS_BYTES, "a size above zero, such as 500MB or 2GiB"))


def share(value: object) -> float:
    wanted = "a share between 0 and 50%, such as 1% or 0.01"
    if (number := _quantity(value, {"": 1, "%": 0.01}, wanted)) > 0.5:
        raise ValueError(f"{value!r} is not {wanted}")
    return number


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def transpose(value: object) -> object:
    return value.strip().upper() if isinstance(value, str) else value


def dtype(value: object) -> str:
    name = str(lowered(value)).removeprefix("torch.").removesuffix("_r")
    if (name := _TYPE_ALIASES.get(name, name)) not in TYPES:
        raise ValueError(f"{value!r} is not a supported type; there are {', '.join(TYPES)}")
    return name


def device(value: object) -> str:
    text = str(lowered(value))
    if address := pci_address(text):
        return address
    if text not in ("auto", "cpu") and not re.fullmatch(r"[0-9]{1,4}", text):
        raise ValueError(f"{value!r} is not auto, cpu, an index or a PCI address such as 0000:03:00.0")
    return str(int(text)) if text.isdigit() else text


def path(value: object, info: ValidationInfo) -> Path:
    """Resolve a path against the folder of the file that names it."""
    if not isinstance(value, str | Path):
        raise ValueError("must be a path")
    # Path.expanduser raises for an unknown user.
    return Path((info.context or {}).get("folder", "."), os.path.expanduser(value)).absolute()  # noqa: PTH111


def program(value: object, info: ValidationInfo) -> object:
    """Resolve a path, and leave a bare name to be looked for on the PATH."""
    return str(path(value, info)) if isinstance(value, str) and "/" in value else value


def data(value: object, info: ValidationInfo) -> Data:
    if isinstance(value, dict):
        paths = {str(key).lower(): text for key, text in value.items()}
        if sorted(paths) == ["a", "b"] and all(isinstance(text, str) for text in paths.values()):
            return {key: str(path(paths[key], info)) for key in "ab"}
        if len(paths) != 1:
            raise ValueError("operand files are given as {a: A.npy, b: B.npy}")
        value = "{}:{}".format(*paths.popitem())  # a space after the colon made it a mapping
    if (name := str(lowered(value))) in (*OWN_DATA, "hpl"):
        return name.replace("hpl", "default")
    return pattern(value)


def pattern(value: object) -> str:
    try:
        patterns.parse(str(value))
    except RefusedError as error:
        raise ValueError(str(error)) from None
    return str(value).lower().replace(" ", "")


def kernel(value: object) -> str:
    if not isinstance(value, str | int) or not (text := str(value).strip()):
        raise ValueError("must be default, first, alternative, or a candidate's id, solution or name")
    return text.lower() if text.lower() in ("default", "first", "alternative") else text


def tool(value: object) -> str:
    if (name := str(lowered(value))) not in BENCHES:
        raise ValueError(f"{value!r:.60} is not a tool; there are {', '.join(BENCHES)}")
    return name


def convolution(value: object) -> str:
    miopen_driver.convolution(key := str(value).strip())
    return key


def command(value: object) -> object:
    return shell.split(value) if isinstance(value, str) else value or ()


def variables(value: Any) -> object:
    if not isinstance(value := value or {}, dict):  # not quoted, since it may hold a secret
        raise ValueError("must be a mapping, as in {NAME: value}")
    for name in value:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of an environment variable")
    return {name: "" if text is None else text for name, text in value.items()}


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]
