"""Nodes' current attributes, as each API process holds them for filters and for the model."""
