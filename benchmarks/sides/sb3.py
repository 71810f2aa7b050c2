from workloads import BUFFER_SIZE, LEARNING_STARTS


def build(library, work, activation):
    """The model of `work` in a library with Stable-Baselines3's interface."""
    from stable_baselines3.common.env_util import make_vec_env

    settings = {
        "ppo": {"n_steps": work.n_steps, "n_epochs": work.n_epochs},
        "trpo": {"n_steps": work.n_steps},
        "sac": {"learning_starts": LEARNING_STARTS, "buffer_size": BUFFER_SIZE},
    }[work.algorithm]
    if work.env.startswith("ALE/"):
        from sides.sb3_atari import Atari

        policy, env = "CnnPolicy", Atari(work.env, work.n_envs)
    else:
        policy, env = "MlpPolicy", make_vec_env(work.env, work.n_envs, seed=0)
        settings["policy_kwargs"] = {"net_arch": [work.width] * 2, "activation_fn": activation}
    model = getattr(library, work.algorithm.upper())(
        policy, env, batch_size=work.batch_size, seed=0, **settings
    )
    return lambda: model.learn(work.chunk, reset_num_timesteps=False)


def trainer(work):
    import sb3_contrib
    import stable_baselines3
    from torch import nn

    library = sb3_contrib if work.algorithm == "trpo" else stable_baselines3
    return build(library, work, {"tanh": nn.Tanh, "relu": nn.ReLU}[work.activation])
