"""One file for each method. What several share is in `common`."""

import importlib
from typing import TYPE_CHECKING

from policygrad.errors import UsageError, suggest

if TYPE_CHECKING:
    from policygrad.algorithms.common.base import Algorithm

# Names only, so that listing them does not import JAX.
ALGORITHMS = {
    "reinforce": "Reinforce",
    "a2c": "A2C",
    "off-policy-pg": "OffPolicyPG",
    "finite-difference": "FiniteDifference",
    "npg": "NPG",
    "trpo": "TRPO",
    "cpo": "CPO",
    "ppo": "PPO",
    "sac": "SAC",
    "mpo": "MPO",
}


def algorithm_named(name: str) -> "type[Algorithm]":
    name = name.lower().replace("_", "-")
    if name not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {name!r}. {suggest(name, ALGORITHMS)}")
    return getattr(importlib.import_module(f"{__name__}.{name.replace('-', '_')}"), ALGORITHMS[name])


def name_of(algorithm: "Algorithm") -> str:
    """The command line's name for one of ours. A user's own class is named as other stored code is."""
    kind = type(algorithm)
    ours = {class_name: name for name, class_name in ALGORITHMS.items()}
    return ours[kind.__name__] if kind.__module__.startswith(__name__) else f"python:{kind.__name__}"
