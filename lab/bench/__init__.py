"""The benchmark: `python -m lab.bench`. It measures, and is not a test."""
