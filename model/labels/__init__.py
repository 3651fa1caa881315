"""From labels as users have them to the examples that a classifier learns from."""
