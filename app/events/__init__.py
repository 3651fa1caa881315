"""What an event and a label may look like, over HTTP and in files."""
