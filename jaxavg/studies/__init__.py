"""The published studies and the command line."""
