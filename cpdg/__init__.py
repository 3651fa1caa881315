"""The cpdg command. It imports the rest only when a command runs, so that help is quick."""
