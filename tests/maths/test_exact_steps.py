"""The steps that A2C, NPG, TRPO and PPO take in training, against exact answers on a finite MDP."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Discrete
from jax.flatten_util import ravel_pytree
from scipy import optimize

import policygrad as pg
from policygrad.algorithms.common.on_policy import Samples
from policygrad.algorithms.common.trust_region import LocalModel
from policygrad.algorithms.ppo import KL_PRICE_RANGE, adapt_price
from policygrad.batch import Batch
from policygrad.envs.spaces import Spaces
from policygrad.maths.statistics import TINY, Moments
from policygrad.maths.trust_region import conjugate_gradient

import worked_mdp as worked

pytestmark = pytest.mark.usefixtures("float64")

SPACES = Spaces(Discrete(3), Discrete(2))
STATES, ACTIONS = np.indices((3, 2))
KEY = jax.random.key(0)
assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-9)


def with_table(network, table):
    """`network`, which has no hidden layer, giving row s of `table` in state s."""
    table = jnp.asarray(table).reshape(network.head.weight.shape)
    return eqx.tree_at(lambda it: (it.head.weight, it.head.bias), network, (table, 0 * table[..., 0, :]))


def tabular(logits):
    policy = pg.A2C(hidden=()).init_policy(KEY, SPACES)
    return policy.with_actor(
        dataclasses.replace(policy.actor, network=with_table(policy.actor.network, logits))
    )


def logits_of(actor):
    return np.asarray(actor.network.head.weight + actor.network.head.bias)


class EveryPair(Samples):
    """Each state and action once, weighted by the probability in `extra`."""

    def mean(self, values):
        return (self.extra * values).sum()


def worked_samples(advantage=worked.ADVANTAGE, logits=worked.LOGITS):
    policy = tabular(logits)
    inputs, action = policy.inputs((STATES,)), ACTIONS[..., None]
    old, probability = policy.actor(inputs), worked.OCCUPANCY[:, None] * worked.MDP.softmax(logits)
    mask = np.ones((3, 2), bool)
    return policy.actor, EveryPair(inputs, action, old, old.log_prob(action), advantage, mask, probability)


@pytest.mark.parametrize("weights", [worked.ADVANTAGE, worked.Q], ids=["advantage", "q"])
def test_the_a2c_loss_has_the_policy_gradient(weights):
    gradient = jax.jit(jax.grad(pg.A2C().loss))(*worked_samples(weights))
    assert_close(-gradient.network.head.weight / (1 - worked.GAMMA), worked.GRADIENT)


class ExactBatch:
    """200 transitions whose frequencies are exactly the probabilities under a policy's occupancy."""

    gamma = 0.5
    policy, occupancy = np.array([[3, 1], [2, 2], [1, 3]]) / 4, np.array([2, 2, 1]) / 5

    def __init__(self):
        joint = self.occupancy[:, None, None] * self.policy[..., None] * worked.TRANSITIONS
        start = (self.occupancy - self.gamma * joint.sum((0, 1))) / (1 - self.gamma)
        mdp = pg.exact.MDP(worked.TRANSITIONS, worked.REWARDS, start, self.gamma)
        self.logits = np.log(self.policy)
        self.exact, self.gradient = pg.exact.evaluate(mdp, self.policy), pg.exact.gradient(mdp, self.logits)
        cells = np.repeat(np.arange(joint.size), np.rint(200 * joint).astype(int).ravel())
        self.s, self.a, self.following = s, a, following = np.unravel_index(cells[None], joint.shape)
        yes = np.ones(s.shape, bool)
        self.batch = Batch((s,), a[..., None], worked.REWARDS[s, a], (following,), ~yes, yes, yes, yes)

    def a2c(self, critic, table):
        """Plain gradient steps of size 1, and a state whose critic gives `table`."""
        rates = {"learning_rate": 1, "critic_learning_rate": 0.5, "max_grad_norm": None, "n_epochs": 1}
        a2c = pg.A2C(hidden=(), critic=critic, gamma=self.gamma, optimizer=optax.sgd, batch_size=200, **rates)
        state = a2c.init(KEY, tabular(self.logits), a2c.plan(SPACES, 200, None))
        network = state.critic.network
        if critic == "v":
            network = with_table(network, table)
        else:
            network = eqx.tree_at(lambda it: it.networks, network, with_table(network.networks, table))
        unit = Moments(*jnp.array([0, (1 - TINY) ** 2, 0]))
        return a2c, state._replace(critic=state.critic._replace(network=network, scale=unit))

    def estimate(self, critic, table, weights):
        """grad J as one whole update sees it, undoing the standardisation of its `weights`."""
        a2c, state = self.a2c(critic, table)
        after = jax.jit(a2c.update)(state, self.batch, KEY)[0].policy.actor.network.head.weight
        return (after - self.logits) * (weights.std() + TINY) / (1 - self.gamma)


def test_a_whole_a2c_update_with_the_true_v_follows_the_policy_gradient():
    it = ExactBatch()
    v = it.exact.v
    errors = it.batch.reward + it.gamma * v[it.following] - v[it.s]
    assert_close(it.estimate("v", v, errors), it.gradient)


def test_a_whole_a2c_update_is_exact_with_the_true_q_and_biased_with_any_other():
    it = ExactBatch()
    assert_close(it.estimate("q", it.exact.q, it.exact.advantage[it.s, it.a]), it.gradient)

    error = np.array([[1.0, 0], [0, 0], [0, -2]])
    wrong = it.exact.q + error
    advantage = wrong - (it.policy * wrong).sum(1, keepdims=True)
    bias = it.occupancy[:, None] * it.policy * (error - (it.policy * error).sum(1, keepdims=True))
    assert_close(it.estimate("q", wrong, advantage[it.s, it.a]), it.gradient + bias / (1 - it.gamma))


def test_the_q_critic_converges_to_the_true_q():
    it = ExactBatch()
    a2c, state = it.a2c("q", np.zeros((3, 2)))

    def fit(_, critic):
        return a2c.criticise(state.policy, critic, it.batch, 1.0, KEY).critic

    critic = jax.lax.fori_loop(0, 3000, fit, state.critic)
    assert_close(critic.q(state.policy.inputs((STATES,)), ACTIONS[..., None]), it.exact.q)


def test_the_tabular_natural_gradient_is_the_centred_advantage():
    model = LocalModel(*worked_samples())

    @jax.jit
    def solve():
        gradient = jax.grad(pg.NPG().objective, 1)(model, model.theta) / (1 - worked.GAMMA)
        fisher = jax.vmap(model.fisher(0))(jnp.eye(model.theta.size))
        return fisher, model.actor(conjugate_gradient(model.fisher(0), gradient, 15))

    fisher, direction = solve()
    assert_close(fisher[:6, :6], worked.FISHER)
    assert np.linalg.matrix_rank(fisher) == 3  # of 8, so it has no inverse
    assert_close(logits_of(direction), worked.NATURAL_GRADIENT)
    centred = worked.ADVANTAGE - worked.ADVANTAGE.mean(1, keepdims=True)
    assert_close(logits_of(direction), centred / (1 - worked.GAMMA))


def test_the_trust_region_measures_the_surrogate_and_the_kl_from_old_to_new():
    model = LocalModel(*worked_samples())
    theta = ravel_pytree(tabular(worked.NEW_LOGITS).actor)[0]
    assert_close(jax.jit(model.kl)(theta), worked.COMPARISON["mean_kl"])
    assert_close(jax.jit(model.surrogate)(theta, worked.ADVANTAGE), worked.COMPARISON["surrogate"])


@functools.cache
def compiled_improve(algorithm):
    return jax.jit(algorithm.improve)


def improve(algorithm, actor, samples, decay=1.0, carry=None):
    """The change in the logits, the new carry and the metrics."""
    carry = carry or algorithm.init_carry(actor)
    after, carry, metrics = compiled_improve(algorithm)(actor, carry, samples, decay, KEY)
    return logits_of(after) - logits_of(actor), carry, metrics


NPG = pg.NPG(target_kl=worked.TRPO_KL, cg_damping=0)
TRPO = pg.TRPO(target_kl=worked.TRPO_KL, cg_damping=0, line_search_shrinking_factor=0.5)


@pytest.mark.parametrize("factor", [1.0, 0.25, 400.0])
def test_npg_takes_the_full_step_whatever_its_true_kl(factor):
    step, _, metrics = improve(NPG, *worked_samples(), factor)
    assert_close(step, np.sqrt(factor) * worked.TRPO_FULL_STEP)
    assert step.ravel() @ worked.FISHER @ step.ravel() / 2 == pytest.approx(metrics["kl_limit"])


@pytest.mark.parametrize("algorithm", [NPG, TRPO], ids=["npg", "trpo"])
def test_without_advantages_there_is_no_step(algorithm):
    assert not improve(algorithm, *worked_samples(0 * worked.ADVANTAGE))[0].any()


def test_damping_is_added_to_the_fisher_matrix():
    actor, samples = worked_samples()
    to_logits = np.hstack([np.eye(6), np.tile(np.eye(2), (3, 1))])  # the table, plus one bias for all states
    damped = to_logits.T @ worked.FISHER @ to_logits + 0.1 * np.eye(8)
    x = np.linalg.solve(damped, to_logits.T @ worked.GRADIENT.ravel())
    expected = to_logits @ x * np.sqrt(2 * 0.01 / (x @ damped @ x))
    assert_close(improve(pg.NPG(target_kl=0.01, cg_damping=0.1), actor, samples)[0].ravel(), expected)


@pytest.mark.parametrize(("sign", "backtracks"), [(-1, 0), (1, 1)])
def test_trpo_takes_the_first_step_whose_true_kl_is_within_the_limit(sign, backtracks):
    full_step = sign * worked.TRPO_FULL_STEP
    exact = pg.exact.compare(worked.MDP, worked.POLICY, worked.MDP.softmax(worked.LOGITS + full_step))
    assert (exact.mean_kl > worked.TRPO_KL) == backtracks
    step, rejected, metrics = improve(TRPO, *worked_samples(sign * worked.ADVANTAGE))
    assert_close(step, 0.5**backtracks * full_step)
    assert (metrics["backtracks"], rejected) == (backtracks, 0)


def test_trpo_restores_the_policy_when_every_step_lowers_the_objective():
    """The entropy's peak is so near that both steps overshoot it, although the second's KL is allowed."""
    trpo = dataclasses.replace(TRPO, ent_coef=1, line_search_max_iter=2)
    step, rejected, _ = improve(trpo, *worked_samples(0 * worked.ADVANTAGE, worked.LOGITS / 100))
    assert not step.any() and rejected == 1


@functools.cache
def compiled_loss(ppo):
    return jax.jit(jax.value_and_grad(ppo.loss, has_aux=True))


def ppo_loss(ppo, logits, price=1.0):
    """The loss at `logits` of the worked policy's samples, whether to stop, and the loss's gradient."""
    (loss, stop), gradient = compiled_loss(ppo)(tabular(logits).actor, worked_samples()[1], price)
    return float(loss), bool(stop), np.asarray(gradient.network.head.weight)


@pytest.mark.parametrize("penalty", [None, "forward", "reverse"])
def test_each_form_of_ppo_starts_along_the_policy_gradient(penalty):
    assert_close(
        -ppo_loss(pg.PPO(kl_penalty=penalty), worked.LOGITS)[2], (1 - worked.GAMMA) * worked.GRADIENT
    )


def test_clipping_stops_paying_only_for_moves_that_the_advantage_asks_for():
    far = 2 * np.sign(worked.ADVANTAGE)  # takes every ratio outside [0.8, 1.2]
    assert not ppo_loss(pg.PPO(), worked.LOGITS + far)[2].any()
    wrong_way = worked.MDP.softmax(worked.LOGITS - far)
    surrogate = pg.exact.compare(worked.MDP, worked.POLICY, wrong_way).surrogate
    assert_close(-ppo_loss(pg.PPO(), worked.LOGITS - far)[0], surrogate)


def test_clipping_does_not_bound_the_kl_so_a_target_is_checked_against_the_measured_one():
    def moved(distance):
        return worked.LOGITS + distance * np.sign(worked.ADVANTAGE)

    ppo = pg.PPO(target_kl=5)
    (near, near_stops, _), (far, far_stops, _) = ppo_loss(ppo, moved(2)), ppo_loss(ppo, moved(10))
    assert pg.exact.compare(worked.MDP, worked.POLICY, worked.MDP.softmax(moved(10))).mean_kl > 9
    assert near == far and (near_stops, far_stops) == (False, True)


def test_the_penalty_charges_the_kl_in_the_direction_asked_for():
    reverse = worked.OCCUPANCY @ (worked.NEW_POLICY * np.log(worked.NEW_POLICY / worked.POLICY)).sum(1)
    for penalty, kl in (("forward", worked.COMPARISON["mean_kl"]), ("reverse", reverse)):
        loss = ppo_loss(pg.PPO(kl_penalty=penalty), worked.NEW_LOGITS, 3.0)[0]
        assert_close(-loss, worked.COMPARISON["surrogate"] - 3 * kl)


def best_under_penalty(penalty, price):
    """The policy q that maximises E_q A - price * KL."""
    if penalty == "reverse":
        return worked.MDP.softmax(worked.LOGITS + worked.ADVANTAGE / price)

    def row(p, advantage):
        top = advantage.max()
        multiplier = optimize.brentq(
            lambda m: (price * p / (m - advantage)).sum() - 1, top + 1e-9, top + price
        )
        return price * p / (multiplier - advantage)

    return np.array([row(*pair) for pair in zip(worked.POLICY, worked.ADVANTAGE, strict=True)])


@pytest.mark.parametrize("penalty", ["forward", "reverse"])
def test_a_penalised_update_reaches_its_exact_optimum_and_then_adapts_the_price(penalty):
    descent = {"optimizer": optax.sgd, "learning_rate": 0.1, "max_grad_norm": None, "n_epochs": 5000}
    ppo = pg.PPO(kl_penalty=penalty, target_kl=0.01, **descent)
    actor, samples = worked_samples()
    for price, next_price in ((2.0, 4), (5.5, 5.5), (10.0, 5)):  # the KLs are about 0.08, 0.01 and 0.003
        carry = ppo.init_carry(actor)._replace(kl_price=price)
        step, carry, metrics = improve(ppo, actor, samples, carry=carry)
        assert_close(worked.MDP.softmax(worked.LOGITS + step), best_under_penalty(penalty, price))
        assert (metrics["kl_price"], carry.kl_price) == (price, next_price)


def test_the_price_stays_in_its_range():
    low, high = KL_PRICE_RANGE
    assert (adapt_price(low, 0.0, 0.01), adapt_price(high, 1.0, 0.01)) == (low, high)
