"""What the table calls a study's cells, estimators and rows."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxavg.montecarlo.metrics import split_entry
from jaxavg.montecarlo.scoring import Entries, EstimatorError

if TYPE_CHECKING:
    from jaxavg.montecarlo.engine import Engine


class Labels(NamedTuple):
    cells: list[dict[str, Any]]  # a label for each field of the grid
    estimators: list
    metrics: list
    entries: list[list]  # the names of each metric's rows

    @classmethod
    def of(
        cls, engine: Engine, cells: list[dict[str, Any]], estimators: list, metrics: list
    ) -> Labels:
        """For an engine of experiments. It refuses metrics that do not give one set of rows."""
        entries = _entries(engine, cells, estimators, metrics)
        names = [own.names(label) for own, label in zip(entries, metrics, strict=True)]
        labels = cls(cells, estimators, metrics, names)
        if repeated := [name for name, count in Counter(labels.rows).items() if count > 1]:
            raise ValueError(
                f"The metrics give more than one row named {repeated[0]!r}. Leave one out, or give "
                "it another label or key."
            )
        return labels

    @property
    def fields(self) -> list[str]:
        return list(self.cells[0])

    @property
    def rows(self) -> list:
        """The entries of all the metrics, in the order of the results."""
        return [name for names in self.entries for name in names]

    def places(self, metric: Any) -> list[int]:
        """The rows of an entry, a vector or a metric's label, or of a list of those."""
        if isinstance(metric, list | tuple) and metric and metric not in self.metrics:
            return list(dict.fromkeys(place for each in metric for place in self.places(each)))
        rows = {name: place for place, name in enumerate(self.rows)}
        if isinstance(metric, Hashable) and metric in rows:
            return [rows[metric]]
        if metric in self.metrics:
            return [rows[name] for name in self.entries[self.metrics.index(metric)]]
        if vector := [place for name, place in rows.items() if split_entry(name)[0] == metric]:
            return vector
        names = list(rows)
        ends = ((names[own[0]], names[own[-1]]) for own in self.by_name(rows.values()).values())
        choices = [repr(a) if a == b else f"{a!r} to {b!r}" for a, b in ends]
        raise ValueError(f"metric must be one of {', '.join(choices)}, not {metric!r}.")

    def by_name(self, places: Iterable[int]) -> dict[Any, list[int]]:
        """These rows, with the entries of each vector together under its name."""
        rows, groups = self.rows, defaultdict(list)
        for place in places:
            groups[split_entry(rows[place])[0]].append(place)
        return {rows[own[0]] if len(own) == 1 else name: own for name, own in groups.items()}


def _entries(
    engine: Engine, cells: list[dict[str, Any]], estimators: list, metrics: list
) -> tuple[Entries, ...]:
    """Only a trace shows them. The engine keeps the traces for the run."""
    if all(metric.is_built_in_number for metric in engine.cells[0].metrics):
        return (Entries(),) * len(metrics)
    try:
        found = {shape[0]: engine.traced(shape[0]).shapes.entries for shape in engine.shapes}
    except EstimatorError as error:
        raise ValueError(f"{estimators[error.place]!r}: {error}") from None
    for cell, entries in found.items():
        for label, first, own in zip(metrics, found[0], entries, strict=True):
            if own != first:
                raise ValueError(
                    f"Metric {label!r} gives {first} in the cell {cells[0]}, and {own} in "
                    f"{cells[cell]}. Ask for entries that every cell has, as in 'bias[0]', or run "
                    "a study for each length with one seed."
                )
    return found[0]
