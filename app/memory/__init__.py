"""Node memory: where a build's records lie, and the updater that keeps them current."""
