"""The vocabulary and the pure rules. Nothing here does I/O or reads a clock."""
