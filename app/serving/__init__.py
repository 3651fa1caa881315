"""Answers from the active version."""
