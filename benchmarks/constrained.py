"""CPO against TRPO on the circle task, and against the linear program's optimum on a small MDP.

python benchmarks/constrained.py
"""

import functools

import numpy as np
from scipy import optimize

import policygrad as pg

SEEDS = 0, 1, 2
CIRCLE, CIRCLE_LIMIT, CIRCLE_STEPS, EPISODES = "policygrad.envs.circle:Circle-v0", 10, 300_000, 500
HORIZON, MDP_LIMIT, MDP_STEPS = 50, 20, 200_000


def random_task(states=6, actions=3):
    """An MDP, and costs that are higher where its rewards are."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(states, 0.3), (states, actions))
    rewards = rng.random((states, actions)) ** 2
    mdp = pg.exact.MDP(transitions, rewards, np.full(states, 1 / states), 0.99)
    return mdp, rewards + rng.random((states, actions)) / 2


def best_return(mdp, costs, horizon, limit):
    """A linear program in Prob(s_t = s, a_t = a). It lets a policy know the time, which CPO's does not."""
    leaving = np.kron(np.eye(horizon * mdp.n_states), np.ones(mdp.n_actions))
    arriving = np.kron(np.eye(horizon, k=-1), mdp.successors.toarray().T)
    starts = np.kron(np.eye(horizon)[0], mdp.start)
    rewards, costs = (np.tile(table.ravel(), horizon) for table in (mdp.rewards, costs))
    return -optimize.linprog(-rewards, [costs], [limit], leaving - arriving, starts).fun


def exact_totals(agent, mdp, costs, horizon):
    """The mean return and cost of an episode under the agent's random actions, with no sampling."""
    inputs = agent.policy.inputs((np.arange(mdp.n_states),))
    policy = np.asarray(agent.policy.actor(inputs).categorical.table[:, 0], float)
    chain = mdp.chain(policy).toarray()
    visits = sum(mdp.start @ np.linalg.matrix_power(chain, t) for t in range(horizon))
    return [visits @ (policy * table).sum(1) for table in (mdp.rewards, costs)]


def trained(algorithm, env, seed, steps):
    with pg.Agent(algorithm, env, seed, workers=0, progress=False) as agent:
        return agent.learn(steps)


def print_row(name, totals, digits):
    returns, costs = (", ".join(f"{value:.{digits}f}" for value in column) for column in np.transpose(totals))
    print(f"| {name} | {returns} | {costs} |", flush=True)


def main():
    header = "| Method | Return of each seed | Cost of each seed |\n|---|---|---|"
    print(f"Circle-v0, limit {CIRCLE_LIMIT}, {CIRCLE_STEPS:,} steps, {EPISODES} fresh episodes\n\n{header}")
    for name, algorithm in {
        "TRPO": pg.TRPO(),
        "CPO": pg.CPO(cost_limit=CIRCLE_LIMIT),
        "CPO with decay_steps": pg.CPO(cost_limit=CIRCLE_LIMIT, decay_steps=CIRCLE_STEPS),
    }.items():
        agents = (trained(algorithm, CIRCLE, seed, CIRCLE_STEPS) for seed in SEEDS)
        results = [pg.evaluate(agent, CIRCLE, EPISODES, deterministic=False, costs=True) for agent in agents]
        print_row(name, [(result.mean, result.costs.mean()) for result in results], 1)

    mdp, costs = random_task()
    env = functools.partial(pg.exact.MDPEnv, mdp, HORIZON, costs)
    print(f"\nAn MDP of 6 states, limit {MDP_LIMIT}, {MDP_STEPS:,} steps, exact values\n\n{header}")
    print_row("Linear program", [(best_return(mdp, costs, HORIZON, MDP_LIMIT), MDP_LIMIT)], 2)
    for name, algorithm in {"TRPO": pg.TRPO(), "CPO": pg.CPO(cost_limit=MDP_LIMIT)}.items():
        agents = (trained(algorithm, env, seed, MDP_STEPS) for seed in SEEDS)
        print_row(name, [exact_totals(agent, mdp, costs, HORIZON) for agent in agents], 2)


if __name__ == "__main__":
    main()
