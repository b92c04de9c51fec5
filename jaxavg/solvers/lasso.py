"""Certified, differentiable paths of the Lasso and the elastic net."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import invert_psd
from jaxavg.solvers.active_set import Progress, Task
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram, ImplicitGram
from jaxavg.solvers.grid import largest_lam
from jaxavg.solvers.standardised import Standardised
from jaxavg.solvers.supports import damping, effective_df, solve_on_support
from jaxavg.solvers.tall import solve_tall
from jaxavg.solvers.wide import solve_wide

# Up to this many columns, the paths of a batch are quicker side by side than one by one, and all
# the columns can be tried at once, whatever their rank.
FEW = 32
_LEAD_IN = 32  # values of lam on the way down to the first
_DEEPEST_LEAD_IN = 1e-4  # by this share of the largest lam, the support is nearly the last one


def lasso_path(
    standardised: Standardised,
    penalty: Penalty,
    lams: Array,
    given: bool,
    solver: str = "auto",
    many: bool = False,
) -> tuple[Array, Array]:
    """The minimisers b (g, p) of loss + penalty at falling `lams` (g,), and which are certified.

    Args:
        given: whether the grid is the user's, which may start anywhere and may hold 0.
        solver: "jaxopt" runs the first stage to convergence.
        many: whether the compiled program is to solve many paths, as cross-validation does.
    """
    problem, loss = standardised.problem, standardised.loss
    rows, p = problem.X.shape
    if p == 0:
        return jnp.zeros((len(lams), 0)), jnp.ones(len(lams), bool)
    task = lax.stop_gradient(Task(loss, penalty, lams, jnp.zeros(p)))
    if given and p > max(FEW, rows // 2 if problem.weight is None else 0):
        top = largest_lam(task.penalty.l1, task.loss.c, task.loss.tolerance(task.loss.c))[0]
        task = task._replace(lams=with_lead_in(task.lams, top))
    path, done = _solve(task, solver, many)
    path, certified = path[-len(lams) :], done > np.arange(len(path))[-len(lams) :]
    if given and p <= rows:
        # Least squares comes from the factor: G has half the digits that the rank rule needs.
        plain = (lams == 0) & ~jnp.any(penalty.positive) & ~standardised.is_wide
        b = problem.rarely(jnp.any(plain), standardised.least_squares, jnp.zeros(p))
        path, certified = jnp.where(plain[:, None], b, path), certified | plain
    return at_optimum(path, loss, penalty, lams), certified


def with_lead_in(lams: Array, top: Array) -> Array:
    """Come down to the first lam from `top`, or more columns than the rank might enter at once."""
    share = jnp.where(lams[0] < top, jnp.maximum(lams[0] / top, _DEEPEST_LEAD_IN), 1)
    return jnp.append(jnp.maximum(top, lams[0]) * share ** (np.arange(_LEAD_IN) / _LEAD_IN), lams)


def _solve(task: Task, solver: str, many: bool) -> Progress:
    if not isinstance(task.loss.gram, Gram):
        return looped(partial(solve_wide, solver=solver))(task)
    if len(task.start) <= FEW:
        return solve_tall(task, solver)
    solve = partial(solve_tall, solver=solver)
    return looped(partial(solve, many=many), in_batch=solve)(task)


@jax.custom_jvp
def at_optimum(path: Array, loss: Loss, penalty: Penalty, lams: Array) -> Array:
    """`path`, with the derivative that keeps the optimality conditions on each support."""
    return path


type _Arguments = tuple[Array, Loss, Penalty, Array]


@at_optimum.defjvp
def _at_optimum_jvp(primals: _Arguments, tangents: _Arguments) -> tuple[Array, Array]:
    path, (loss, penalty, lams) = at_optimum(*primals), primals[1:]

    def conditions(loss: Loss, penalty: Penalty, lams: Array) -> Array:
        return loss.correlations(path) - lams[:, None] * penalty.gradient(path)

    @jax.checkpoint
    def change(row: tuple[Array, Array, Array]) -> Array:
        support, lam, push = row
        return change_on_support(loss.gram, lam * penalty.l2, support, push)

    push = jax.jvp(conditions, primals[1:], tangents[1:])[1]
    return path, lax.map(change, (path != 0, lams, push))


def change_on_support(
    gram: Gram | ImplicitGram, ridge: Array, support: Array, push: Array
) -> Array:
    """(G + diag(ridge))^-1 push on `support`, in a form that reverse mode can transpose."""

    def by_inverse(H: Array, side: Array) -> tuple[Array, Array]:
        return invert_psd(H) @ side, jnp.ones(len(H))

    ridge += damping(len(support))
    return solve_on_support(gram, ridge, support, push[:, None], by_inverse)[0][:, 0]


def degrees_of_freedom(
    standardised: Standardised, penalty: Penalty, lams: Array, path: Array
) -> Array:
    """(g,) the trace of the hat matrix on each support (Zou and Hastie 2005).

    Without a ridge, that is the number of non-zero coefficients.
    """

    @jax.checkpoint
    def trace(row: tuple[Array, Array]) -> Array:
        return effective_df(standardised.loss.gram, row[0] * penalty.l2, row[1])

    count = jnp.sum(path != 0, axis=1, dtype=float)
    rarely = standardised.problem.rarely
    return rarely(penalty.has_ridge, lambda: lax.map(trace, (lams, path != 0)), count)
