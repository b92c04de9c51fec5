"""The triangular factor and its rank rule, candidate sets, criteria and `Fit`."""
