"""One training loop, its objectives, and the pipeline that runs them in turn."""
