"""The two directions of KL, seen by fitting a Gaussian to a density that no Gaussian can match.

Forward, KL(target || model), must cover every mode: cloning and MPO's M-step minimise it. Reverse,
KL(model || target), is content with one mode: SAC's actor minimises it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import optimize

from policygrad.maths.distributions import Categorical, Gaussian


def forward_kl(target: Categorical, model: Categorical) -> Array:
    return target.kls(model)


def reverse_kl(target: Categorical, model: Categorical) -> Array:
    return model.kls(target)


def fit_gaussian(
    grid: np.ndarray, log_density: np.ndarray, *, reverse: bool = False, mean: float = 0.0, std: float = 1.0
) -> tuple[float, float]:
    """The mean and deviation at the nearest minimum of the KL, searching from `mean` and `std`.

    `grid` is evenly spaced and wide enough for the fit. `log_density` is the target's, up to a constant.
    """
    divergence, target = reverse_kl if reverse else forward_kl, Categorical(jnp.asarray(log_density))

    def loss(params: Array) -> Array:
        return divergence(target, Categorical(Gaussian(*params).log_probs(jnp.asarray(grid))))

    fit = optimize.minimize(jax.jit(jax.value_and_grad(loss)), [mean, np.log(std)], jac=True)
    return float(fit.x[0]), float(np.exp(fit.x[1]))
