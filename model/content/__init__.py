"""Turns nodes' attributes into what the model reads, and finds the nodes that are described alike."""
