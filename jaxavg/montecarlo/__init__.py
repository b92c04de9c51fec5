"""Replications and their losses: metrics, derivatives, the engine and checkpoints."""
