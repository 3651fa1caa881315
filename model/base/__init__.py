"""The base model: weights that ship with the package, how they are made, and how they are fitted to a log."""
