import gymnasium
import numpy as np
import rltools

from workloads import BUFFER_SIZE, LEARNING_STARTS


def trainer(work):
    def make_env():
        env = gymnasium.make(work.env, disable_env_checker=True)
        if np.any(env.action_space.high != 1):
            env = gymnasium.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
        return env

    shared = {
        "enable_evaluation": False,
        "interface_name": f"{work.env.split('-')[0]}_{work.n_envs}",
        "STEP_LIMIT": 10**7,
        "N_ENVIRONMENTS": work.n_envs,
        "ACTOR_HIDDEN_DIM": work.width,
        "CRITIC_HIDDEN_DIM": work.width,
        "ACTOR_ACTIVATION_FUNCTION": work.activation.upper(),
        "CRITIC_ACTIVATION_FUNCTION": work.activation.upper(),
    }
    if work.algorithm == "ppo":
        module = rltools.PPO(
            make_env,
            ON_POLICY_RUNNER_STEPS_PER_ENV=work.n_steps,
            BATCH_SIZE=work.batch_size,
            N_EPOCHS=work.n_epochs,
            OPTIMIZER_ALPHA=3e-4,
            **shared,
        )
    else:
        module = rltools.SAC(
            make_env,
            ACTOR_BATCH_SIZE=work.batch_size,
            CRITIC_BATCH_SIZE=work.batch_size,
            N_WARMUP_STEPS=LEARNING_STARTS,
            REPLAY_BUFFER_CAP=BUFFER_SIZE,
            **shared,
        )
    state = module.State(0)

    def train():
        for _ in range(work.chunk // (work.n_envs * work.n_steps)):
            state.step()

    return train
