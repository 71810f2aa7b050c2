"""Finds the policy and the environment that the user means."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from policygrad import exact
from policygrad.agent import Agent, load
from policygrad.algorithms.common.base import Algorithm
from policygrad.envs.source import names_a_module
from policygrad.errors import UsageError
from policygrad.io.checkpoint import Checkpoint
from policygrad.models.policy import Policy
from policygrad.runs import stored_env


class Subject(NamedTuple):
    policy: Policy | None  # None for a fresh one
    env: Any
    gamma: float


def find_subject(subject: Any, env: Any) -> Subject:
    if _is_path(subject) and not _is_json(subject):
        saved = Checkpoint.read(Path(subject))
        subject, env = load(saved), stored_env(saved) if env is None else env
    if not isinstance(subject, Agent):
        if env is not None:
            raise UsageError("An environment was given twice. Give only one, or else a run and then one.")
        subject = _opened(subject)
        mdp = subject.mdp if isinstance(subject, exact.MDPEnv) else subject
        return Subject(None, subject, mdp.gamma if isinstance(mdp, exact.MDP) else Algorithm.gamma)

    if env is None and (subject.env_id is None or names_a_module(subject.env_id)):
        raise UsageError("This agent has no plain environment id. Name one: pg.variance(agent, env).")
    if not isinstance(subject.policy, Policy):
        raise UsageError(
            f"{type(subject.algorithm).__name__}'s policy has no action probabilities, which these "
            "estimators need. Give the environment alone, to measure a fresh policy."
        )
    env = subject.env_id if env is None else _opened(env)
    if subject._trainer is not None:
        subject._trainer.lend(env)
    return Subject(subject.policy, env, subject.algorithm.gamma)


def _is_path(name: Any) -> bool:
    if not isinstance(name, str):
        return isinstance(name, os.PathLike)
    is_id = name in gymnasium.registry or ":" in name
    return os.path.exists(name) or (not is_id and ("/" in name or "." in name))  # noqa: PTH110


def _is_json(name: Any) -> bool:
    return isinstance(name, str | os.PathLike) and Path(name).suffix.lower() == ".json"


def _opened(env: Any) -> Any:
    return exact.MDP.from_json(env) if _is_json(env) else env
