"""The workflow, and the client that starts, signals and lists it."""
