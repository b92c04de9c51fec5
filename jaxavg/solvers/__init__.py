"""Isotonic regression and quadratic programs. The only importer of jaxopt."""
