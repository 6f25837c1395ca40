"""What the rest of the lab is built on: processes, waits, and Kubernetes objects as JSON."""
