"""Sets of candidate models: nested, listed or all subsets, fitted and searched."""
