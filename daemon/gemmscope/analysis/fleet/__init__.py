"""Compares GPUs of one model by their summaries. docs/fleet.md states the rules for users."""
