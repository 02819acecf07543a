"""The operator's side of a fleet: sends an experiment to many nodes, and gathers their summaries."""
