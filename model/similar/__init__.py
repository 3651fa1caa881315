"""Which nodes go with a node of the same side."""
