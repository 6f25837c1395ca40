"""The embedded Temporal, and the programs that it and the lab run."""
