"""What is searched: for each setting, a ladder of values in ascending order that holds its default."""

from collections.abc import Mapping
from typing import Any

from policygrad.algorithms import name_of
from policygrad.algorithms.common.base import Algorithm, Plan
from policygrad.algorithms.common.on_policy import BATCH_SIZE
from policygrad.errors import UsageError, suggest
from policygrad.experiments.entrants import changed_settings

Space = dict[str, list[Any]]

_ON_POLICY = "gamma", "gae_lambda", "n_steps", "critic_learning_rate"
_EPISODIC = "learning_rate", "critic_learning_rate", "gamma", "n_episodes", "ent_coef"
_REPLAY = "learning_rate", "critic_learning_rate", "gamma", "tau", "n_step", "batch_size"
SEARCHED = {
    "reinforce": _EPISODIC,
    "a2c": (*_ON_POLICY, "learning_rate", "ent_coef"),
    "off-policy-pg": (*_EPISODIC, "kept_batches", "n_epochs"),
    "finite-difference": ("learning_rate", "perturbation", "n_directions"),
    "npg": (*_ON_POLICY, "target_kl", "cg_damping"),
    "trpo": (*_ON_POLICY, "target_kl", "cg_damping"),
    "cpo": ("gamma", "gae_lambda", "critic_learning_rate", "target_kl"),
    "ppo": (*_ON_POLICY, "learning_rate", "adaptive_kl", "n_epochs", "batch_size", "clip_range", "ent_coef"),
    "sac": (*_REPLAY, "initial_temperature"),
    "mpo": (*_REPLAY, "mean_kl", "discrete_kl"),
}
ANY_ALGORITHM = "learning_rate", "critic_learning_rate", "gamma"
LADDERS: dict[str, list[float]] = {
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999],
    "gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0],
    "clip_range": [0.1, 0.2, 0.3, 0.4],
    "ent_coef": [0.0, 0.001, 0.003, 0.01, 0.03],
    "n_epochs": [1, 2, 5, 10, 20],
    "n_step": [1, 2, 3, 4, 8],
}
# Any other setting is searched in multiples of its default.
SIZE_FACTORS = 0.25, 0.5, 1, 2, 4
RATE_FACTORS = 0.1, 0.2, 1 / 3, 0.5, 1, 2, 10 / 3, 5, 10
FEWEST_UPDATES = 8  # that a longer rollout must leave room for


def held_settings(algorithm: Algorithm) -> set[str]:
    """Those that the user chose. Where all were given, as by a run's config.toml, those that differ."""
    chose_some = len(algorithm.given) < len(algorithm.describe())
    return set(algorithm.given if chose_some else changed_settings(algorithm))


def search_space(algorithm: Algorithm, plan: Plan, steps: int, given: Mapping[str, Any]) -> Space:
    """The ladders of the settings that the user has left alone, and those `given`."""
    fields = algorithm.describe()
    names = SEARCHED.get(name_of(algorithm), ANY_ALGORITHM)
    present = {name: getattr(algorithm, name) for name in fields}
    free = fields.keys() - held_settings(algorithm)
    space = {name: _ladder(name, getattr(algorithm, name), plan, steps) for name in names if name in free}
    for name, values in given.items():
        if name not in fields:
            raise UsageError(f"{type(algorithm).__name__} has no setting {name!r}. {suggest(name, fields)}")
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple | range) or not values or any(map(callable, values)):
            raise UsageError(f"The space gives {name} as {values!r}. Give a list of plain values to try.")
        tried = (algorithm.from_dict(present | {name: value}) for value in values)
        space[name] = list(dict.fromkeys(getattr(each, name) for each in tried))
    # A ladder of one rung that is the present value only holds its setting still.
    space = {name: rungs for name, rungs in space.items() if rungs != [getattr(algorithm, name)]}
    if not space:
        raise UsageError("Every setting is fixed, so there is nothing to search. Give values with --space.")
    return space


def _ladder(name: str, default: Any, plan: Plan, steps: int) -> list[Any]:
    if name in LADDERS:
        return sorted({default, *LADDERS[name]})
    if isinstance(default, float):
        return [default if factor == 1 else float(f"{default * factor:.2g}") for factor in RATE_FACTORS]
    size = (
        default or {"n_steps": plan.n_steps, "n_episodes": plan.episodes or 0, "batch_size": BATCH_SIZE}[name]
    )
    most = max(steps / (FEWEST_UPDATES * plan.n_steps * plan.n_envs), 1) if name == "n_steps" else 4
    factors = [factor for factor in SIZE_FACTORS if factor == 1 or (factor <= most and size * factor >= 2)]
    return [default if factor == 1 else round(size * factor) for factor in factors]
