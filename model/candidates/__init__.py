"""Finds the destinations that are worth scoring for a source, without a scan of the catalogue."""
