"""A recording in, a summary out. No I/O."""
