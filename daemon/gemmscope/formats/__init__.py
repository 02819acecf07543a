"""Reads and writes text, tables and gemmscope's own files."""
