"""Machines booting without a break, under a seeded sequence of faults: `python -m lab.soak`."""
