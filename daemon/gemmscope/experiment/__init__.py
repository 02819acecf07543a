"""From an experiment's description to a stored recording."""
