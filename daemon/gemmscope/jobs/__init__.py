"""Starts and supervises the processes that do the measured work."""
