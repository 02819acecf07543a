"""Explains why a GEMM is slower here than there.

The public surface is the command line and the files that docs/interface.md describes. Every module is private.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
