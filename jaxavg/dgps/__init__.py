"""Data-generating processes, and the `Sample` that they draw."""
