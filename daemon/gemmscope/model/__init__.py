"""Plain records, with units in their names."""
