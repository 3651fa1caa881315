"""Splits, negatives, metrics and the training-free rules."""
