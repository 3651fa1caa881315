"""The trainer: claims jobs, trains each in a child process, and publishes versions."""
