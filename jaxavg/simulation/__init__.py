"""Data-generating processes, metrics, risk and its derivative, and the chunked engine."""
