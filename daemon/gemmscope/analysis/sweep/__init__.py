"""A sweep: its points, the cliffs among them, and their causes."""
