"""Explains why a GEMM is slower here than there.

The public surface is the command line, the files that docs/interface.md describes, `bench`, `do_bench`, `region`, and
the module `gemmscope.notebook`. Every other module is private.
"""

TYPE_CHECKING = False  # typing is slow to import, and the command can answer Ctrl-C only after this file
if TYPE_CHECKING:
    from gemmscope.functions import bench
    from gemmscope.worker.regions import region
    from gemmscope.workflows.do_bench import do_bench

__version__ = "0.2.0"
__all__ = ["__version__", "bench", "do_bench", "region"]
_MODULES = {"bench": "functions", "do_bench": "workflows.do_bench", "region": "worker.regions"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gemmscope' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(f"gemmscope.{_MODULES[name]}"), name)
