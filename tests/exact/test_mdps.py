"""Where MDPs come from, how large they can be, and what is refused."""

import json
import tracemalloc

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import policygrad as pg
from policygrad import UsageError, exact

import worked_mdp as worked
from finite_mdps import LARGE_KINDS, large
from support import agent_for
from worked_mdp import MDP, POLICY

FIELDS = {
    "transitions": worked.TRANSITIONS.tolist(),
    "rewards": worked.REWARDS.tolist(),
    "start": worked.START.tolist(),
    "gamma": worked.GAMMA,
}
LISTED = [[*index, worked.TRANSITIONS[index]] for index in np.ndindex(3, 2, 3)]
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi"))


def with_row(row):
    transitions = worked.TRANSITIONS.tolist()
    transitions[2][1] = row
    return transitions


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": with_row([0.2, 0.2, 0.5])}, "state 2, action 1 sum to 0.9,"),
        ({"transitions": with_row([0.5, 0.7, -0.2])}, "state 2, action 1, next state 2 is -0.2"),
        ({"transitions": with_row([0.5, np.nan, 0.5])}, "state 2, action 1, next state 1 is nan"),
        ({"transitions": with_row([0.5, 0.5])}, "state 2, action 1 has length 2"),
        ({"transitions": with_row([0.5, "half", 0])}, "state 2, action 1, next state 1 is 'half'"),
        (
            {"transitions": sparse.csr_array(np.eye(3)[[0, 1, 2, 0, 1, 2]] * [1, 1, 0])},
            "state 1, action 0 sum to 0,",
        ),
        ({"transitions": worked.TRANSITIONS.transpose(1, 0, 2)}, r"not of shape \(2, 3, 3\)"),
        ({"transitions": []}, "must be"),
        ({"rewards": worked.REWARDS.T}, r"rewards must have shape \(3, 2\)"),
        ({"rewards": [[0, 0], [0, np.inf], [0, 0]]}, "rewards at state 1, action 1 is inf"),
        ({"rewards": 1e300 * worked.REWARDS}, "Scale the rewards down"),
        ({"start": [0.5, 0.3, 0.1]}, "start sum to 0.9,"),
        *(({"gamma": gamma}, "gamma cannot be") for gamma in (1, -0.1, 90, np.nan, None)),
    ],
)
def test_bad_tables_are_refused_with_their_place(change, message):
    with pytest.raises(UsageError, match=message):
        exact.MDP(**FIELDS | change)


def test_logits_are_not_taken_for_a_policy():
    with pytest.raises(UsageError, match=r"policy at state 0, action 1 is -0\.3"):
        exact.evaluate(MDP, worked.LOGITS)


@pytest.mark.parametrize(
    "transitions",
    [
        sparse.coo_array(worked.TRANSITIONS),
        sparse.csr_matrix(worked.TRANSITIONS.reshape(6, 3)),
        worked.TRANSITIONS.astype(np.float32),
    ],
)
def test_sparse_and_float32_tables(transitions):
    at = exact.evaluate(MDP.replace(transitions=transitions), POLICY.astype(np.float32))
    assert at.j == pytest.approx(worked.J, abs=1e-5)
    assert at.occupancy.sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize(
    ("fields", "encoding"),
    [
        (FIELDS, "utf-8-sig"),
        (dict(zip(["P", "r", "mu", "Gamma"], FIELDS.values(), strict=True)) | {"note": "é"}, "utf-16"),
        (FIELDS | {"transitions": LISTED}, "utf-8"),
    ],
)
def test_json(tmp_path, fields, encoding):
    (tmp_path / "mdp.json").write_text(json.dumps(fields, ensure_ascii=False), encoding)
    assert exact.evaluate(exact.MDP.from_json(tmp_path / "mdp.json"), POLICY).j == pytest.approx(worked.J)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"gamma": 0.9', "not valid JSON.*line 1"),
        ("[]", "Expected an object"),
        ('{"gamma": 0.9, "P": [], "r": []}', "Missing start"),
        (json.dumps(FIELDS | {"mu": [1, 0, 0]}), "start a second time"),
        (json.dumps(FIELDS | {"transitions": [[0, 2, 1, 1.0]]}), "3 states and 2 actions, counted from 0"),
        (json.dumps(FIELDS | {"transitions": LISTED[:-3]}), "state 2, action 1 sum to 0,"),
    ],
)
def test_bad_json_is_refused_with_the_file_named(tmp_path, text, message):
    (tmp_path / "mdp.json").write_text(text)
    with pytest.raises(UsageError, match=f"mdp.json.*{message}"):
        exact.MDP.from_json(tmp_path / "mdp.json")


@pytest.mark.parametrize(("name", "added"), [("FrozenLake-v1", 0), ("CliffWalking-v1", 1), (TAXI, 1)])
def test_toy_text_values_stop_at_termination(name, added):
    env = gymnasium.make(name)
    shape = env.observation_space.n, env.action_space.n
    policy = np.random.default_rng(0).dirichlet(np.ones(shape[1]), shape[0])
    mdp = exact.MDP.from_gymnasium(env, gamma=0.9)
    at = exact.evaluate(mdp, policy)
    assert mdp.n_states == shape[0] + added
    assert exact.gradient(mdp, np.log(policy)).shape == shape
    for s, a in np.ndindex(shape):
        backup = sum(p * (r + 0.9 * at.v[to] * (not ends)) for p, to, r, ends in env.unwrapped.P[s][a])
        assert at.q[s, a] == pytest.approx(backup)


def test_the_best_cliff_walk_takes_13_steps():
    assert exact.optimum(exact.MDP.from_gymnasium("CliffWalking-v1")).j == pytest.approx(
        -(1 - 0.99**13) / 0.01
    )


def test_the_best_taxi_policy_earns_its_value_in_the_real_task():
    env, best = gymnasium.make(TAXI), exact.optimum(exact.MDP.from_gymnasium(TAXI))
    for seed in range(20):
        (state, _), rewards, ended = env.reset(seed=seed), [], False
        value = best.v[state]
        while not ended:
            state, reward, ended, _, _ = env.step(best.policy[state].argmax())
            rewards.append(reward)
        assert np.polynomial.polynomial.polyval(0.99, rewards) == pytest.approx(value)


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_tasks_without_a_table_are_refused(name):
    with pytest.raises(UsageError, match=f"{name} is not a finite MDP"):
        exact.MDP.from_gymnasium(name)


def test_a_table_that_is_not_the_whole_task_is_refused():
    with pytest.raises(UsageError, match="fickle"):
        exact.MDP.from_gymnasium(gymnasium.make(TAXI, fickle_passenger=True))


@pytest.mark.parametrize("kind", LARGE_KINDS)
def test_large_sparse_mdps_meet_their_equations(kind):
    mdp = large(kind, 5_000)
    policy = mdp.softmax(mdp.rewards)
    at, average, arrivals = exact.evaluate(mdp, policy), exact.average(mdp, policy), mdp.chain(policy).T
    np.testing.assert_allclose((policy * at.advantage).sum(1), 0, atol=1e-10)
    np.testing.assert_allclose(at.occupancy, 0.01 * mdp.start + 0.99 * arrivals @ at.occupancy, atol=1e-13)
    np.testing.assert_allclose(average.stationary, arrivals @ average.stationary, atol=1e-13)
    assert average.value == pytest.approx(average.stationary @ at.v)


def test_100_000_random_states_need_no_dense_matrix():
    mdp = large("random", 100_000)
    policy = mdp.softmax(mdp.rewards)
    tracemalloc.start()
    at = exact.evaluate(mdp, policy)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300e6
    assert at.j == pytest.approx(at.occupancy @ (policy * mdp.rewards).sum(1) / 0.01, abs=1e-9)
    for dense in lambda: mdp.transitions, lambda: exact.fisher(mdp, mdp.logits):
        with pytest.raises(UsageError, match="would hold"):
            dense()


def test_the_environment_samples_the_mdp():
    costs = np.arange(6.0).reshape(3, 2)
    env, rng = exact.MDPEnv(MDP, horizon=4, costs=costs), np.random.default_rng(0)
    starts, moves = np.zeros(3), np.zeros((3, 2, 3))
    env.reset(seed=0)
    for actions in rng.integers(2, size=(4000, 4)):
        state, _ = env.reset()
        starts[state] += 1
        for t, action in enumerate(actions):
            following, *rest = env.step(action)
            assert rest == [MDP.rewards[state, action], False, t == 3, {"cost": costs[state, action]}]
            moves[state, action, following] += 1
            state = following
    np.testing.assert_allclose(starts / 4000, worked.START, atol=0.03)
    np.testing.assert_allclose(moves / moves.sum(-1, keepdims=True), worked.TRANSITIONS, atol=0.04)


def test_the_environment_terminates_where_nothing_more_can_happen():
    mdp = exact.MDP(np.eye(2)[[1, 1], None], [[1], [0]], [1, 0], 0.9)
    for costs, terminated in (None, True), ([[0], [1]], False):
        env = exact.MDPEnv(mdp, costs=costs)
        env.reset(seed=0)
        assert env.step(0)[:3] == (1, 1.0, terminated)


def test_an_agent_learns_on_an_mdp_as_it_is():
    with agent_for("ppo", MDP) as agent:
        agent.learn(2000)
        actions, _ = agent.predict(np.arange(3), deterministic=True)
    assert actions.tolist() == pg.exact.optimum(MDP).policy.argmax(1).tolist()
