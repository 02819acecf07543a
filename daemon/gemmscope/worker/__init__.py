"""Runs the GEMMs, in the job's own process.

These files travel to the job as source text, under another package name. So they import each other relatively,
need only the standard library, NumPy and PyTorch, and run on Python 3.10.
"""
