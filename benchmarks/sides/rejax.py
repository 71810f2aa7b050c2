import jax
import rejax


def trainer(work):
    rollout = work.n_envs * work.n_steps
    algorithm = rejax.PPO.create(
        env=work.env.removeprefix("jax:"),
        num_envs=work.n_envs,
        num_steps=work.n_steps,
        num_epochs=work.n_epochs,
        num_minibatches=rollout // work.batch_size,
        agent_kwargs={"activation": work.activation, "hidden_layer_sizes": (work.width,) * 2},
    )
    state = algorithm.init_state(jax.random.PRNGKey(0))

    @jax.jit
    def iterate(state):
        return jax.lax.fori_loop(0, work.chunk // rollout, lambda _, s: algorithm.train_iteration(s), state)

    def train():
        nonlocal state
        state = jax.block_until_ready(iterate(state))

    return train
