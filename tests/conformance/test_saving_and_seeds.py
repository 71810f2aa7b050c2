import gc
import random

import jax
import numpy as np
import psutil
import pytest

import policygrad as pg
from policygrad.envs.seeds import Stream, env_seeds

from support import COMPILED, agent_for, arrays, assert_identical, every_algorithm, last_metrics, small
from toy_envs import Toy, noisy, tied_to_its_thread


@every_algorithm
def test_a_loaded_agent_acts_the_same_and_evaluation_moves_nothing(name, tmp_path):
    def make():
        return Toy(observe=lambda env: 1000 + env.np_random.normal(size=1), reward=noisy().reward)

    agent = agent_for(name, make).learn(500)
    before = arrays(agent.state)
    pg.evaluate(agent, make, 3, deterministic=False)
    assert_identical(agent.state, before)
    agent.save(tmp_path / "agent")
    loaded, raw = pg.load(tmp_path / "agent"), np.linspace(997, 1003, 50)[:, None]
    assert_identical(loaded.policy, agent.policy)
    assert_identical(loaded.predict(raw, deterministic=True), agent.predict(raw, deterministic=True))
    loaded.save(tmp_path / "copy")
    assert_identical(pg.load(tmp_path / "copy", make).state, agent.state)


@every_algorithm
def test_a_resumed_run_is_identical_on_a_compiled_environment(name, tmp_path):
    agent = agent_for(name, COMPILED).learn(640)
    agent.save(tmp_path / "half")
    resumed = pg.load(tmp_path / "half", COMPILED, progress=False).learn(640)
    straight = agent_for(name, COMPILED).learn(resumed.steps)
    for which, path in ((resumed, "resumed"), (straight, "straight")):
        which.save(tmp_path / path)
    first, second = (pg.load(tmp_path / path)._checkpoint.arrays for path in ("resumed", "straight"))
    del first["recent_episodes"], second["recent_episodes"]  # a window on the log, which follows the calls
    assert first.keys() == second.keys() and resumed.steps == straight.steps
    assert_identical(first, second)


@every_algorithm
def test_there_is_one_decay_however_training_is_split(name, tmp_path):
    def rate(metrics):
        return metrics.get("learning_rate", metrics.get("kl_limit"))

    agent, rates = agent_for(name, noisy, decay_steps=1280, adaptive_kl=None, halving_updates=None), []
    for _ in range(10):
        rates.append(rate(last_metrics(agent, 128)))
        agent.save(tmp_path / "agent")
        agent = pg.load(tmp_path / "agent", noisy, workers=0)
    assert rates[0] > rates[4] >= rates[9] and (np.diff(rates) <= 0).all()
    initial = getattr(agent.algorithm, "learning_rate", None) or agent.algorithm.target_kl
    assert rate(last_metrics(agent, 500)) == pytest.approx(initial / 20, rel=1e-4)


@every_algorithm
def test_workers_and_evaluations_never_change_the_result(name):
    generators = random.getstate(), np.random.get_state()[1].tolist()
    with agent_for(name, noisy) as alone, agent_for(name, noisy, workers=2) as shared:
        alone.learn(2100)
        shared.learn(2100, [pg.EvaluateEvery(noisy, 500, 2), lambda agent, _: agent.predict([0.0])])
        assert_identical(alone.state, shared.state)
    assert generators == (random.getstate(), np.random.get_state()[1].tolist())


def test_seeds_give_distinct_streams_and_none_is_shared_with_evaluation():
    made = []

    def make():
        made.append(Toy())
        return made[-1]

    agents = [agent_for("ppo", make, seed, n_envs=8) for seed in range(10)]
    training = {seed for env in made for seed in env.seeds}
    made.clear()
    for seed in range(10):
        pg.evaluate(agents[0], make, 8, seed)
    evaluation = {seed for env in made for seed in env.seeds}
    assert len(training) == len(evaluation) == 80 and not training & evaluation
    assert all(0 <= seed < 2**31 for seed in env_seeds(2**70, Stream.TRAINING, 10**10, 100))


@every_algorithm
def test_an_instance_is_stepped_on_its_thread_and_never_copied_or_closed(name):
    env = tied_to_its_thread()
    with pg.Agent(small(name), env, progress=False) as agent:
        assert agent.learn(100).steps == env.total_steps
    assert not env.closed
    with pytest.raises(pg.UsageError, match="never copied"):
        pg.Agent(small(name), env, n_envs=2)


@every_algorithm
@pytest.mark.parametrize("env", [noisy, COMPILED], ids=["gymnasium", "compiled"])
def test_nothing_is_traced_or_compiled_after_the_first_iteration(name, env):
    agent, events = agent_for(name, env).learn(1), []

    def listen(event, seconds, **details):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        agent.learn(1500).learn(70)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in events if "compile" in event]


def test_memory_levels_off_over_thirty_agents():
    def used_after(count):
        for seed in range(count):
            with agent_for("sac", noisy, seed, buffer_size=1_000_000) as agent:  # 20 MB each
                agent.learn(64).predict([0.0])
        gc.collect()
        return psutil.Process().memory_info().rss, psutil.Process().num_fds()

    (early, early_files), (late, late_files) = used_after(5), used_after(25)
    assert late - early < 100e6 and late_files <= early_files


def test_a_replay_larger_than_memory_is_refused_with_its_size():
    with pytest.raises(pg.UsageError, match=r"need 2,000\.0 GB"):
        agent_for("sac", noisy, buffer_size=10**11, n_envs=100)
