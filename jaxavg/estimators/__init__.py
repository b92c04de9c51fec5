"""One estimator a file, each written once for one data set."""
