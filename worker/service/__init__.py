"""The running worker: its watchers, its Temporal workers and its endpoints."""
