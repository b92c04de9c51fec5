"""Cells that differ only in size share a program, in which the sizes are numbers like any other.

A drawn factor does not grow with n, and a narrow one is padded with columns of zeros. No draw
depends on that, so results change only by rounding. Users' code sees its data unpadded.
"""

from dataclasses import replace

import numpy as np
from jax import Array

from jaxavg.backend.devices import work_of_a_compile
from jaxavg.backend.jaxprs import has_axis_of_length
from jaxavg.backend.options import draws_start_alike
from jaxavg.backend.programs import holds_users_code
from jaxavg.dgps.hansen import HansenDGP
from jaxavg.dgps.sample import Sizes
from jaxavg.estimators.mma import MMA
from jaxavg.estimators.ols import OLS
from jaxavg.estimators.select import Select
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.grid import by_shape
from jaxavg.montecarlo.replication import outcome, trace_replication

_STAND_IN = 10_007  # rows: a length that nothing else has, so that it shows where they are read


def padded(cells: list[Experiment], reps: int, key: Array) -> list[Experiment]:
    """The same cells, in as few shapes as pays."""
    shapes = by_shape(cells)
    shapes = [each for each in shapes if len(shapes) > 1 and _may_pad(cells[each[0]])]
    firsts = [cells[each[0]] for each in shapes]
    if len({(cell.dgp.n, cell.dgp._normals.p) for cell in firsts}) < 2:
        return cells
    may_widen = draws_start_alike(key)
    width = _common_width(firsts, list(map(len, shapes)), reps) if may_widen else None
    templates = [replace(_pad(cell, width), sizes=None) for cell in firsts]
    result = list(cells)
    for group in by_shape(templates):
        if len(group) > 1 and not _reads_rows(_pad(firsts[group[0]], width), key):
            for place in (place for shape in group for place in shapes[shape]):
                result[place] = _pad(cells[place], width)
    return result


def _may_pad(cell: Experiment) -> bool:
    return cell.has_streams and cell.candidates is None and not holds_users_code(cell)


def _common_width(firsts: list[Experiment], counts: list[int], reps: int) -> int | None:
    """The widest `HansenDGP.m`, if the columns that it adds change nothing and cost little."""
    if not all(map(_ignores_added_columns, firsts)):
        return None
    widths = np.array([cell.dgp.width for cell in firsts])
    added_work = float(reps) * ((widths.max() ** 2 - widths**2) @ counts)
    return int(widths.max()) if added_work < (len(set(widths)) - 1) * work_of_a_compile() else None


def _ignores_added_columns(cell: Experiment) -> bool:
    return (
        type(cell.dgp) is HansenDGP
        and not (cell.keep or cell.groups)
        and all(m.smoothness == 2 and not m.per for m in cell.metrics)  # others count the columns
        and all(
            type(each) is OLS
            or (
                type(each) in (MMA, Select, Smoothed)
                and each.models == "nested"  # type: ignore[attr-defined]
                and getattr(each, "size", None) is None
            )
            for each in cell.estimators
        )
    )


def _pad(cell: Experiment, width: int | None) -> Experiment:
    dgp = cell.dgp
    fields = {"m": width or dgp.width} if type(dgp) is HansenDGP else {}
    sizes = Sizes(np.int64(dgp.n), np.int64(dgp._normals.p))
    return replace(cell, dgp=replace(dgp, n=_STAND_IN, **fields), sizes=sizes)


def _reads_rows(cell: Experiment, key: Array) -> bool:
    return has_axis_of_length(trace_replication(outcome, cell, key).jaxpr, _STAND_IN)
