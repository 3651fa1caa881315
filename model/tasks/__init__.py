"""What is predicted from the shared memory: links, and any number of named classifiers."""
