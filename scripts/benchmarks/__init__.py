"""Benchmark rows, one module a topic. Each imports what it needs inside its rows."""
