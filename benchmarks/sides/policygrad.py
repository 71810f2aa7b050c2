import policygrad as pg

from workloads import BUFFER_SIZE, CG_STEPS, LEARNING_STARTS


def agent_for(work):
    shared = {
        "n_steps": work.n_steps,
        "batch_size": work.batch_size,
        "hidden": (work.width,) * 2,
        "activation": work.activation,
    }
    if work.env.startswith("ALE/"):  # as Stable-Baselines3's CnnPolicy: two heads straight on one CNN
        shared |= {"hidden": (), "shared_backbone": True}
    if work.algorithm == "sac":
        algorithm = pg.SAC(
            learning_starts=LEARNING_STARTS,
            buffer_size=BUFFER_SIZE,
            critic_layer_norm=False,
            n_step=1,
            **shared,
        )
    elif work.algorithm == "trpo":
        algorithm = pg.TRPO(n_epochs=work.n_epochs, cg_max_steps=CG_STEPS, **shared)
    else:
        algorithm = pg.PPO(n_epochs=work.n_epochs, recurrent=work.recurrent, adaptive_kl=None, **shared)
    return pg.Agent(algorithm, work.env, n_envs=work.n_envs, progress=False)


def trainer(work):
    agent = agent_for(work)
    # A row that only resets is no step, and asking for a whole chunk would then take one more rollout.
    return lambda: agent.learn(work.chunk - work.n_envs * work.n_steps // 2)
