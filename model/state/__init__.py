"""Node records, and the one function that moves them forward."""
