"""Results out: `Study`, `Regression`, tables and plots."""
