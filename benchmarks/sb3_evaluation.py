"""Run Stable-Baselines3's own `evaluate_policy` on policygrad's agents, in the peers' environment."""

import subprocess
import sys

from peers import ROOT, interpreter


def check():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    import policygrad as pg

    for algorithm, env, steps in [
        (pg.PPO(), "CartPole-v1", 50_000),
        (pg.PPO(recurrent=True), "CartPole-v1", 50_000),
        (pg.SAC(hidden=(64, 64)), "Pendulum-v1", 8000),
    ]:
        agent = pg.Agent(algorithm, env, progress=False).learn(steps)
        theirs, _ = evaluate_policy(agent, make_vec_env(env, 4, seed=0), n_eval_episodes=20)
        ours = pg.evaluate(agent, env).mean
        print(f"{type(algorithm).__name__} on {env}: {theirs:.0f} by theirs, {ours:.0f} by ours")


if __name__ == "__main__":
    if "--inside" in sys.argv:
        check()
    else:
        subprocess.run([interpreter("sb3"), "-m", "pip", "install", "-q", "-e", ROOT], check=True)
        subprocess.run([interpreter("sb3"), __file__, "--inside"], check=True)
