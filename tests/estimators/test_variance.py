import json
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import policygrad as pg
from policygrad.agent import from_policy
from policygrad.cli import main
from policygrad.envs.source import open_source
from policygrad.experiments.variance import statistics
from policygrad.experiments.variance.estimators import REFERENCE, candidates
from policygrad.experiments.variance.finite import Solution, finite_mdp
from policygrad.maths import advantages

import worked_mdp as worked
from all_episodes import SPACES, TABULAR, episodes, groups, random_problem, tabular_state
from support import agent_for
from toy_envs import noisy

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_advantage.py"


def in_float32(tree):
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, "float32"), tree)


def doubled(*arguments):
    return 2 * advantages.monte_carlo(*arguments)


def signed(*arguments):
    return jnp.sign(advantages.td(*arguments))


@pytest.fixture(scope="module")
def report():
    agent = from_policy(pg.Reinforce(**TABULAR), in_float32(tabular_state(worked.LOGITS).policy), None, 0)
    env = pg.exact.MDPEnv(worked.MDP, worked.HORIZON)
    return pg.variance(agent, env, advantage={"$doubled": doubled, "td": signed}, episodes=4, batches=300)


def test_on_a_finite_mdp_the_gradient_and_linear_estimators_are_exact(report):
    in_weights = np.vstack([worked.HORIZON_GRADIENT, worked.HORIZON_GRADIENT.sum(0)])
    assert report.reference is None
    assert report.gradient_length == pytest.approx([np.linalg.norm(in_weights)] * 3, rel=1e-5)
    assert report.rows["$doubled"].bias == pytest.approx(report.gradient_length, rel=1e-5)
    for name in ("full return", "reward-to-go", REFERENCE):
        assert report.rows[name][1:] == ((0, 0, 0), True)
    assert report.rows["td"].bias_is_exact and not report.rows["td (yours)"].bias_is_exact


def test_only_the_biased_estimators_are_called_so(report):
    biased = {name for name, row in report.rows.items() if row.bias.low > 0}
    expected = {"reward-to-go, value, no outer discount", "gae", "td", "$doubled"}
    assert expected <= biased <= expected | {"off-policy, v-trace", "td (yours)"}


def test_the_variance_is_that_of_every_episode(report):
    batches, probability = groups(*episodes(worked.MDP, worked.POLICY, worked.HORIZON), 1)
    gradient = pg.Reinforce(**TABULAR, returns="full", baseline="none").gradient
    head = jax.jit(jax.vmap(gradient, (None, 0)))(tabular_state(worked.LOGITS), batches).network.head
    each = np.hstack([head.weight.reshape(-1, 6), head.bias])
    _, low, high = report.rows["full return"].variance
    assert low < np.cov(each.T, aweights=probability, ddof=0).trace() / 4 < high < 2 * low


def test_an_exact_bias_is_that_of_every_episode_whatever_its_length():
    mdp, logits, _ = random_problem(0)
    state, (batch, probability) = in_float32(tabular_state(logits)), episodes(mdp, mdp.softmax(logits), 4)
    solution, possible = Solution(mdp, state, 4), jax.tree.map(lambda it: it[:, probability > 0], batch)
    batches, _ = groups(batch, probability, 1)
    for name in ("gae", "td", "reward-to-go, value, no outer discount"):
        gradient, weights = candidates(0.9, None)[name]
        head = jax.jit(jax.vmap(gradient, (None, 0, None)))(state, batches, None).network.head
        error = probability @ np.hstack([head.weight.reshape(-1, 6), head.bias]) - solution.gradient
        assert solution.bias(weights, possible) == pytest.approx(np.linalg.norm(error), rel=1e-4)


def test_tables_are_trusted_only_where_they_describe_the_environment():
    assert finite_mdp(open_source("FrozenLake-v1"), None, 0.5, 100).gamma == 0.5
    assert finite_mdp(open_source("FrozenLake-v1"), None, 1.0, 100) is None
    assert finite_mdp(open_source(open_source("FrozenLake-v1").env), None, 0.5, 100) is None
    recurrent = jax.eval_shape(lambda: pg.PPO(recurrent=True).init_policy(jax.random.key(0), SPACES))
    assert finite_mdp(open_source(worked.MDP), recurrent, 0.5, 100) is None


def test_the_table_and_the_plot_show_every_row(report, tmp_path):
    lines = str(report).splitlines()
    assert [line.split("  ")[0] for line in lines[3:-2]] == list(report.rows)
    figure = report.plot(tmp_path / "plot.svg")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(report.rows)
    drawn = [bars.lines[0].get_xdata()[0] for bars in figure.axes[0].containers]
    assert drawn == [row.variance.value for row in report.rows.values()]
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_the_command_measures_a_run_against_a_sample(tmp_path, capsys):
    agent_for("ppo", noisy, shared_backbone=True).save(tmp_path / "run")
    flags = "--env Noisy-v0 --batches 40 --max-steps 8 --workers 0 --json --plot"
    assert main(["variance", str(tmp_path / "run"), *flags.split(), str(tmp_path / "plot.png")]) == 0
    result = json.loads(capsys.readouterr().out)
    rows = {row["name"]: row for row in result["estimators"]}
    assert (result["reference"], result["gamma"], result["max_steps"]) == (REFERENCE, 0.9, 8)
    assert rows["full return"]["variance"]["low"] > rows[REFERENCE]["variance"]["high"]
    assert (
        rows["full return"]["bias"]["low"]
        == 0
        < rows["reward-to-go, value, no outer discount"]["bias"]["low"]
    )
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs/missing", "no checkpoint at runs/missing"),
        ("Cartpole-v1", "Did you mean CartPole-v1"),
        ("CartPole-v1 --env Pendulum-v1", "given twice"),
        ("CartPole-v1 --episodes 1", "episodes cannot be"),
        ("CartPole-v1 --batches 1e9", "batches cannot be"),
        ("CartPole-v1 --plot plot.txt", ".png"),
        ("CartPole-v1 --plot old.png", "already exists"),
        ("stranger", "add --env os:Evil-v0"),
    ],
)
def test_bad_input_is_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("old.png").touch()
    policy = in_float32(tabular_state(worked.LOGITS).policy)
    from_policy(pg.Reinforce(**TABULAR), policy, "os:Evil-v0", 0).save("stranger")
    assert main(["variance", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_bad_estimator_is_refused():
    with pytest.raises(pg.UsageError, match="Expected a function"):
        pg.variance("CartPole-v1", advantage="gae")
    batch, _ = episodes(worked.MDP, worked.POLICY, 2)
    with pytest.raises(pg.UsageError, match=r"mine gave the shape \(36,\)"):
        candidates(0.9, {"mine": lambda batch, *_: batch.reward[0]})["mine"].weights(batch, None, None)


@pytest.mark.parametrize("length", [0.0, 0.3, 3.0])
def test_the_intervals_cover_the_truth(length):
    rng, deviations = np.random.default_rng(0), 1 / np.arange(1, 21)
    trials = rng.normal(size=(300, 50, 20)) * deviations + length * np.eye(20)[1]
    for statistic, truth in [
        (statistics.length_of_mean, length),
        (statistics.total_variance, deviations @ deviations),
    ]:
        value, low, high = np.transpose([statistic(samples) for samples in trials])
        assert ((low <= truth) & (truth <= high)).mean() > 0.92
        assert np.median(value) == pytest.approx(truth, abs=0.04) and np.median(high - low) < 1


def test_folding_long_vectors_keeps_their_dot_products():
    vectors = np.random.default_rng(1).normal(1, 1, (3, 100_000))
    short = statistics.shortened(vectors)
    assert short.shape == (3, statistics.MAX_COORDINATES)
    np.testing.assert_allclose(short @ short.T, vectors @ vectors.T, rtol=0.08)


def test_the_example_is_short_and_learns_and_is_measured(capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    runpy.run_path(str(EXAMPLE))
    printed = capsys.readouterr().out
    assert float(printed.split()[1]) > 100 and "\nupgoing " in printed
