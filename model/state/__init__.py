"""Node records, and the one way in which events move them forward."""
