"""Runs, their analysis and their tables, for notebooks and scripts."""
