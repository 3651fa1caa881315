"""Watches each classifier in production: what it says, and how that turns out as labels mature."""
