"""How far a formula may expand. Every column is dense, and a fit costs their square."""

MAX_INTERACTIONS = 5_000  # every pair of 100 columns
MAX_CODED = 2_000  # columns of factors and splines: the fit then needs about 1 GB
# X may hold this many numbers (1.6 GB), or be this many times as wide as the columns that it reads.
MAX_NUMBERS, MAX_WIDENING = 200_000_000, 10


def check_interactions(count: int) -> None:
    if count > MAX_INTERACTIONS:
        raise ValueError(
            f"The formula expands to more than the limit of {MAX_INTERACTIONS:,} interactions. "
            "Use a lower power or fewer terms, or build the columns yourself and use `fit`."
        )


def check_width(label: str, columns: int) -> None:
    if columns > MAX_CODED:
        raise ValueError(
            f"With {label!r}, the formula's factors and splines need more than the limit of "
            f"{MAX_CODED:,} columns. Merge rare levels, drop an interaction, or take out fixed "
            "effects first by subtracting group means."
        )


def check_size(rows: int, columns: int, columns_read: int) -> None:
    if rows * columns > MAX_NUMBERS and columns > MAX_WIDENING * columns_read:
        raise ValueError(
            f"The formula expands to {columns:,} columns of {rows:,} rows, more than the limit of "
            f"{MAX_NUMBERS:,} numbers. Merge rare levels, drop an interaction, or build the "
            "columns yourself and use `fit`."
        )
