"""Formulas, tables, plots and the scikit-learn adapter."""
