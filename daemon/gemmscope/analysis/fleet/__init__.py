"""Compares like GPUs by their summaries. docs/fleet.md states the rules for users."""
