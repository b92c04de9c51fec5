"""One regression problem: its factor and rank rule, leverage, families, criteria and `Fit`."""
