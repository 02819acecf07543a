"""A GPU's background samples, cut into stretches of work. The resident service runs this, so it needs no NumPy."""
