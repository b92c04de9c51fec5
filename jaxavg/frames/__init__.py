"""Formulas and dataframes in."""
