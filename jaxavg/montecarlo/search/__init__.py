"""Searches of the risk surface: the box, the climb, and the three questions that they answer."""
