"""Judges whether a GPU's readings can be believed, from what `doctor` saw of it."""
