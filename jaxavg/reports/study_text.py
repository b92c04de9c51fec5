"""Monte Carlo figures as text, each with its standard error."""

import math

import numpy as np
lazy import pandas as pd


def with_errors(value: pd.DataFrame, se: pd.DataFrame, failed: pd.DataFrame) -> pd.DataFrame:
    """Entries such as "1.047 (0.003)", to as many places as the standard errors warrant."""
    text = value.astype(object)
    for i, errors in enumerate(se.to_numpy()):
        noisy = errors[errors > 1e-8 * np.abs(value.iloc[i].to_numpy())]
        places = max(0, -math.floor(math.log10(noisy.min() / 2))) if len(noisy) else 3
        for j, error in enumerate(errors):
            lost = f" [{failed.iat[i, j]:,} failed]" if failed.iat[i, j] else ""
            text.iat[i, j] = f"{value.iat[i, j]:.{places}f} ({error:.{places}f}){lost}"
    return text
