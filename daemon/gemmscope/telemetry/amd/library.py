"""Reads the metrics table through the amdsmi package that came with ROCm.

A copy from pip is never used: its structs may differ in size from those that the library writes, and ctypes cannot
detect that.
"""

import contextlib
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gemmscope.telemetry.amd.metrics import Metrics

_PACKAGE = "share/amd_smi/amdsmi/__init__.py"
_MODULE = "gemmscope_amdsmi"  # a name of our own, so that nobody else's `import amdsmi` is affected
_ROCM_VARIABLES = ("ROCM_PATH", "ROCM_HOME")


class LibraryError(Exception):
    """amdsmi cannot be used. The message says why, and what to do about it."""


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def rocm_roots() -> list[Path]:
    sdk_wheel = importlib.util.find_spec("_rocm_sdk_core")
    roots = [
        *(os.environ.get(name) for name in _ROCM_VARIABLES),
        "/opt/rocm",
        *((sdk_wheel and sdk_wheel.submodule_search_locations) or ()),
        "/usr",
    ]
    return [Path(root) for root in dict.fromkeys(roots) if root]


def load(roots: Sequence[Path]) -> Any:
    """Import and return amdsmi from the first of `roots` in which it loads."""
    failures = []
    for root in roots:
        if not os.path.isfile(root / _PACKAGE):  # noqa: PTH113 (Path.is_file raises in a folder that we may not enter)
            continue
        try:
            return _import(root)
        except Exception as error:  # KeyError, OSError or AttributeError, by release
            failures.append(f"the amdsmi in {root} does not load ({describe(error)}); reinstall ROCm's amd-smi package")
    raise LibraryError(failures[0] if failures else "no ROCm with amdsmi was found; if there is one, set ROCM_PATH")


def _import(root: Path) -> Any:
    for name in [name for name in sys.modules if name.partition(".")[0] == _MODULE]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location(_MODULE, root / _PACKAGE)
    assert spec and spec.loader
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    with _pointing_at(root), contextlib.redirect_stdout(io.StringIO()):  # some releases print their failure
        spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _pointing_at(root: Path) -> Iterator[None]:
    # Up to ROCm 7.0 these variables choose the library, which must come from the same ROCm as the package.
    before = {name: os.environ[name] for name in _ROCM_VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(_ROCM_VARIABLES, str(root)))
    try:
        yield
    finally:
        for name in _ROCM_VARIABLES:
            del os.environ[name]
        os.environ.update(before)


class Smi:
    # Initialising amdsmi opens every AMD GPU's render node, which wakes any suspended card.
    def __init__(self, module: Any) -> None:
        self._module = module
        self._lock = threading.Lock()  # amdsmi may not be thread-safe, and a bundle is read from another thread
        self._handles: dict[str, Any] = {}
        try:
            module.amdsmi_init()
        except Exception as error:
            raise LibraryError(f"amdsmi does not start ({describe(error)}); see what `amd-smi list` says") from None
        self.version = "of unknown version"
        with contextlib.suppress(Exception):
            parts = module.amdsmi_get_lib_version()
            self.version = ".".join(str(parts[part]) for part in ("year", "major", "minor", "release") if part in parts)
        with contextlib.suppress(Exception):
            for handle in module.amdsmi_get_processor_handles():
                with contextlib.suppress(Exception):
                    # Partitions can share an address. Only the first has power and clocks.
                    self._handles.setdefault(module.amdsmi_get_gpu_device_bdf(handle).lower(), handle)

    def fields(self, address: str) -> dict[str, Any]:
        with self._lock:
            if address not in self._handles:
                raise LibraryError(f"amdsmi {self.version} does not list this GPU; join the group `render`")
            try:
                return dict(self._module.amdsmi_get_gpu_metrics_info(self._handles[address]))
            except Exception as error:
                raise LibraryError(
                    f"amdsmi {self.version} cannot read the table ({describe(error)}); "
                    "if it is older than the driver, update ROCm"
                ) from None

    def metrics(self, address: str) -> Metrics:
        metrics = Metrics.from_fields(self.fields(address))
        if metrics.blank:
            raise LibraryError(f"amdsmi {self.version} finds no values in the table")
        return metrics

    def close(self) -> None:
        with self._lock:
            self._handles.clear()
            self._module.amdsmi_shut_down()
