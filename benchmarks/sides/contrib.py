"""sb3-contrib's RecurrentPPO, with an LSTM as wide as policygrad's GRU, and its MaskablePPO."""

import gymnasium
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env


class TaxiMasks(gymnasium.Wrapper):
    """Hands on the mask that the step has already computed."""

    def reset(self, **options):
        return self._keep(super().reset(**options))

    def step(self, action):
        return self._keep(super().step(action))

    def _keep(self, result):
        self._mask = result[-1]["action_mask"]
        return result

    def action_masks(self):
        return self._mask


def trainer(work):
    shape = {"net_arch": [work.width] * 2}
    if work.recurrent:
        kind, policy, wrapper = RecurrentPPO, "MlpLstmPolicy", None
        shape["lstm_hidden_size"] = work.width
    else:
        kind, policy, wrapper = MaskablePPO, "MlpPolicy", TaxiMasks
    env = make_vec_env(lambda: gymnasium.make(work.env), work.n_envs, seed=0, wrapper_class=wrapper)
    settings = {"n_steps": work.n_steps, "n_epochs": work.n_epochs, "batch_size": work.batch_size}
    model = kind(policy, env, seed=0, policy_kwargs=shape, **settings)
    return lambda: model.learn(work.chunk, reset_num_timesteps=False)
