import dataclasses
import json
import math
from pathlib import Path

import numpy as np
import pytest

import policygrad as pg
from policygrad.algorithms import algorithm_named
from policygrad.cli import main
from policygrad.envs.source import open_source
from policygrad.experiments.compare import Comparison, Run
from policygrad.experiments.tune.results import Trial, judge, winner_of
from policygrad.experiments.tune.space import search_space
from policygrad.experiments.tune.study import Pruner, Study

from support import every_algorithm, small

ENV = "jax:CartPole-v1"
SPACES = open_source(ENV).spaces

pytestmark = pytest.mark.usefixtures("in_process")


def space_of(algorithm, steps=100_000, **given):
    return search_space(algorithm, algorithm.plan(SPACES, None, 500), steps, given)


@every_algorithm
def test_every_rung_is_a_legal_setting_and_each_ladder_holds_the_default(name):
    algorithm = algorithm_named(name)()
    space = space_of(algorithm)
    assert len(space) >= 3
    for setting, rungs in space.items():
        assert getattr(algorithm, setting) in rungs
        assert len({dataclasses.replace(algorithm, **{setting: rung}) for rung in rungs}) == len(rungs) > 2


def test_what_the_user_has_set_is_not_searched_and_rollouts_fit_the_budget():
    space = space_of(pg.PPO(gamma=0.9), 40_000, clip_range=[0.2], hidden=[[32], [64, 64]])
    assert not {"gamma", "clip_range"} & space.keys()
    assert space["hidden"] == [(32,), (64, 64)]
    assert space["n_steps"] == [32, 64, None, 256]
    for given, message in (
        ({"gama": [1]}, "mean gamma"),
        ({"gamma": [2]}, "cannot be"),
        ({"gamma": 1}, "a list"),
    ):
        with pytest.raises(pg.UsageError, match=message):
            space_of(pg.PPO(), **given)


def test_a_study_that_is_resumed_again_and_again_climbs_a_known_hill():
    base, trials = pg.PPO(), []
    space = space_of(base)
    for number in range(60):
        if number % 3 == 0:
            study = Study(base, space, trials)
        settings = study.ask(number)
        tried = dataclasses.replace(base, **settings)
        score = -abs(math.log10(tried.learning_rate / 1.5e-3)) - abs(math.log10((1 - tried.gamma) / 0.05))
        trials.append(Trial(number, settings, "finished", score))
        study.tell(trials[-1])
    assert trials[0].settings == {}
    assert len({str(trial.settings) for trial in trials[:9]}) == 9
    early, late = (np.mean([trial.score for trial in part]) for part in (trials[1:9], trials[-15:]))
    assert late > early / 2


@pytest.mark.parametrize(("rivals", "level", "stopped_at"), [(3, 1.5, 300), (3, 2.5, None), (2, 0.0, None)])
def test_a_trial_under_the_median_is_pruned_after_a_fair_start(rivals, level, stopped_at):
    finished = [Trial(n, {}, "finished", n, dict.fromkeys(range(1, 11), n + 1.0)) for n in range(rivals)]
    pruner = Pruner(finished, 1000)
    rows = ({"steps": steps, "return": level if steps > 100 else math.nan} for steps in range(50, 1001, 50))
    assert next((row["steps"] for row in rows if pruner(row)), None) == stopped_at


def test_the_winner_is_a_finished_challenger_and_ties_go_to_the_quicker():
    trials = [
        Trial(0, {}, "finished", 9),
        Trial(1, {"gamma": 0.9}, "over its cost limit", 8),
        Trial(2, {"gamma": 0.8}, "finished", 5, {1: 1, 2: 5}),
        Trial(3, {"gamma": 0.7}, "finished", 5, {1: 4, 2: 5}),
    ]
    assert winner_of(trials) == trials[3]
    assert winner_of(trials[:2]) is None


@pytest.mark.parametrize(
    ("scores", "cost", "improved", "words"),
    [
        (range(8, 18), 25, True, "beats the defaults"),
        (range(-8, 2), None, False, "its trial was lucky"),
        (range(1, 11), None, True, "not clearly"),
        (range(-1, 9), None, False, "not clearly"),
        ([20, 21], None, True, "too few"),
        ([*range(20, 29), None], None, False, "failed on 1"),
        (range(8, 18), 30, False, "over its cost limit"),
    ],
)
def test_the_verdict_says_no_more_than_the_fresh_seeds_show(scores, cost, improved, words):
    runs = [
        Run(name, "env", seed, Path(), score, error="bug" if score is None else None, cost=cost)
        for name, values in (("trial-1", scores), ("defaults", range(10)))
        for seed, score in enumerate(values)
    ]
    verdict = judge(Comparison(Path(), 1, 1, runs), pg.CPO(cost_limit=25))
    assert verdict[0] is improved
    assert words in verdict[1]


def test_the_command_finds_better_settings_resumes_and_writes_what_train_takes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("space.toml").write_text("learning-rate = [0.01]")
    held = "--hidden 16 --gamma 0.9 --n-steps 16 --batch-size 32 --critic-learning-rate 0.01 --ent-coef 0"
    command = f"tune a2c {ENV} {held} --gae-lambda .95 --n-envs 4 --episodes 4 --space space.toml --out study"
    assert main([*command.split(), "--steps", "2e3", "--trials", "2", "--seeds", "5"]) == 0
    assert "learning_rate = 0.01" in capsys.readouterr().out
    before = {path: path.stat().st_mtime_ns for path in Path("study/trials").iterdir()}

    assert main([*command.split(), "--steps", "2e3", "--trials", "3", "--seeds", "5", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert [trial["settings"] for trial in result["trials"]] == [{}, *[{"learning_rate": 0.01}] * 2]
    assert result["improved"]
    assert main(["train", "a2c", ENV, "--config", "study/best.toml", "--out", "run"]) == 0
    trained = pg.load("run")
    assert trained.algorithm == small("a2c")
    assert pg.evaluate(trained, ENV, 4).mean == result["check"]["summaries"][0]["scores"][0]

    assert main([*command.split(), "--steps", "3e3"]) == 2
    assert "steps was 2000, and is now 3000" in capsys.readouterr().err


def test_a_study_whose_every_trial_fails_says_why_and_can_begin_again(tmp_path):
    options = {"trials": 2, "seeds": 1, "steps": 64, "n_envs": 4, "episodes": 4, "progress": False}
    with pytest.raises(pg.WorkerError, match="anchor_coef pulls"):
        pg.tune(small("a2c", anchor_coef=1), ENV, tmp_path, **options)
    space = {"anchor_coef": [1], "gae_lambda": [0.95], "ent_coef": [0]}
    tuning = pg.tune(small("a2c"), ENV, tmp_path, space=space, **options)
    assert [trial.state for trial in tuning.trials] == ["finished", "failed"]
    assert "trial-1: failed. anchor_coef pulls" in str(tuning)
    assert (tuning.improved, tuning.algorithm) == (False, small("a2c"))


def test_a_setting_given_at_its_default_is_held_too():
    algorithm = pg.PPO(gamma=pg.PPO().gamma)
    assert "gamma" not in space_of(algorithm, 10**5)
    assert "gamma" in space_of(pg.PPO.from_dict(algorithm.to_dict()), 10**5)
