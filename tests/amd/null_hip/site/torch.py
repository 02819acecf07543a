"""The stand-in PyTorch, with its GEMMs sent through the real libraries. It has no fp8 and no TunableOp.

No kernel runs. One whose arguments hold the address of a result that is about to be checked gets NumPy's product.
The launch whose name and grid are in NULL_TORCH_QUICK is the fastest.
"""

import contextlib
import functools
import importlib.util
import os
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from null_hip import calls
from null_hip.build import CARDS

from gemmscope.worker.problem import Gemm

_STAND_INS = Path(__file__).parents[2] / "rocm"
sys.path.append(str(_STAND_INS))
_spec = importlib.util.spec_from_file_location("torch", _STAND_INS / "torch.py")
torch = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(torch)

_card = CARDS[os.environ["NULLHIP_ARCH"]]
_operands = weakref.WeakValueDictionary()  # the worker's, by the address of their result


@functools.cache
def _follow(operands_class):
    """The worker calls the libraries itself too, and a launch tells neither the shapes nor the true type."""
    create = operands_class.__init__

    def create_and_note(self, *arguments):
        create(self, *arguments)
        _operands[self.c.ctypes.data] = self

    operands_class.__init__ = create_and_note


def _zeros(*arguments, make=torch.zeros, **named):
    """The worker makes a tensor before it makes its first operands."""
    if module := sys.modules.get("gemmscope_worker.operands"):
        _follow(module.Operands)
    return make(*arguments, **named)


def _compute(left, right, out):
    if np.isnan(out[0, 0, 0]):
        wide = np.promote_types(out.dtype, np.float32)
        out[...] = left.astype(wide) @ right.astype(wide)


def _launched(launch, arguments=b""):
    if torch._gpu.capturing is not None:
        torch._gpu.capturing.append(lambda: _launched(launch))
        return
    for address, x in _operands.items():
        if address.to_bytes(8, "little") in arguments:
            _compute(x.a, x.b, x.c)
    torch._gpu.launched.append(launch.name)
    quick = os.environ.get("NULL_TORCH_QUICK") == f"{launch.name} {launch.grid}"
    torch._queue(lambda _: launch.seconds / (4 if quick else 1))


def _bmm(left, right, out):
    x, known = torch.choosing.call(left, right, out), _operands.get(out.ctypes.data)
    dtype = known.gemm.dtype if known else f"fp{8 * left.itemsize}"
    # PyTorch sends fp64 to rocBLAS, whichever library is preferred.
    library = "hipblaslt" if torch._gpu.library == "cublaslt" and dtype != "fp64" else "rocblas"
    gemm = Gemm(x.m, x.n, x.k, dtype, *x.trans, x.batch, *x.leading)
    if gemm.m == 1:  # PyTorch takes any contiguous operand as not transposed
        gemm = replace(gemm, trans_a="N", lda=1)
    calls.call(library, gemm, [tensor.ctypes.data for tensor in (right, left, out)])
    _compute(left, right, out)


_for_good = contextlib.ExitStack()
_for_good.enter_context(calls.listening(_launched))
_prefers_lt = _card.prefers_hipblaslt or os.environ.get("TORCH_BLAS_PREFER_CUBLASLT") == "1"
torch._gpu.library = "cublaslt" if _prefers_lt else "cublas"
torch.zeros, torch.bmm = _zeros, _bmm
torch.cuda.get_device_properties = lambda index: SimpleNamespace(
    name=_card.name, gcnArchName=_card.architecture, multi_processor_count=_card.units
)
del torch.cuda.tunable
sys.modules["torch"] = torch
