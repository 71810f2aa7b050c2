"""Each finding is checked on real runs with and without its fault, and the page in a real browser."""

import contextlib
import dataclasses
import functools
import html.parser
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import policygrad as pg
from policygrad.algorithms import ALGORITHMS, algorithm_named
from policygrad.cli import main
from policygrad.cli.parser import Parser
from policygrad.experiments.compare import folder as stored
from policygrad.experiments.report import drawing
from policygrad.experiments.report.findings import findings_of
from policygrad.experiments.report.run import Run
from policygrad.experiments.report.run_charts import improvements, time_spent
from policygrad.experiments.report.run_page import run_page
from policygrad.experiments.statistics import interquartile_mean
from policygrad.experiments.tune import Trial
from policygrad.experiments.tune.searching import Record
from policygrad.io.config import RunSettings, divide, write_toml
from policygrad.io.folders import STUDY_NAME

from support import COMPILED, every_algorithm, small
from toy_envs import Toy

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints" / "format-1"
MARKUP = "<img src=x onerror=alert(1)>&lt;"
LINK = '<a href="x">a</a><b>b</b></script>'


def toy(**behaviour):
    return lambda: Toy(**{"reward": lambda env, action: float(action), "length": 10} | behaviour)


class Costly(Toy):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 1.0}


def steering(best):
    return toy(action_space=Box(-1, 1, (1,)), reward=lambda env, action: -abs(action[0] - best))


A2C, CPO = pg.A2C(hidden=(16,), learning_rate=0.005), pg.CPO(hidden=(16,), n_steps=64, cost_limit=5)
HASTY = pg.TRPO(hidden=(16,), target_kl=2, cg_damping=0, line_search_max_iter=1)
# Runs that differ only in their environment share a compiled update.
RECIPES = {
    "cart-pole": (pg.PPO(), "jax:CartPole-v1", 70_000),
    "counting": (A2C, toy(), 30_000),
    "centred": (A2C, steering(0.3), 10_000),
    "within-limit": (CPO, toy(), 12_000),
    "saturated": (A2C, steering(1), 32_000),
    "rash": (pg.PPO(hidden=(16,), learning_rate=0.3, adaptive_kl=None), "jax:CartPole-v1", 20_000),
    "hasty": (HASTY, "jax:CartPole-v1", 50_000),
    "endless": (A2C, toy(length=10**9), 33_000),
    "unrewarded": (A2C, toy(reward=lambda env, action: 0.0), 26_000),
    "lottery": (A2C, toy(reward=lambda env, action: env.np_random.normal(), length=1), 26_000),
    "over-limit": (CPO, lambda: Costly(length=10), 9000),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    @functools.cache
    def train(name):
        algorithm, env, steps = RECIPES[name]
        pg.train(algorithm, env, root / name, steps=steps, workers=0, progress=False)
        return root / name

    return train


class Document(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.texts, self.drawn = source, [], [], []
        self.feed(source)
        self.text = " ".join(self.texts)

    @classmethod
    def of(cls, path):
        return cls(pg.report(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem is None:
            (self.drawn if self.lasttag == "text" else self.texts).append(data)

    @property
    def figures(self):
        return json.loads(re.search("const figures = (.*);\n", self.source)[1])


def findings(folder, faults=True):
    run = Run.read(folder)
    found = findings_of(run)
    require_valid_flags(run, found)
    return {it.title: [remedy.flag for remedy in it.remedies] for it in found if it.is_fault == faults}


def require_valid_flags(run, found):
    kind, parser = algorithm_named(run.algorithm), Parser("train", "")
    parser.add_argument("--init")
    for settings in (RunSettings, kind):
        parser.add_settings(settings, "")
    for flag in (remedy.flag for it in found for remedy in it.remedies if remedy.flag.startswith("--")):
        typed = parser.parse(flag.split())
        del typed["init"]
        divide(typed, RunSettings, kind)


def cut(run, rows):
    return dataclasses.replace(run, columns={name: column[:rows] for name, column in run.columns.items()})


def written(folder, columns, env="CartPole-v1", **settings):
    write_toml(folder / "config.toml", {"algorithm": "ppo", "env": env} | settings)
    shutil.copy(CHECKPOINTS / "ppo.safetensors", folder / "checkpoint.safetensors")
    header = ",".join('"' + name.replace('"', '""') + '"' for name in columns)
    table = np.column_stack(list(columns.values()))
    np.savetxt(folder / "metrics.csv", table, "%.9g", ",", header=header, comments="", encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("name", "solved"), [("cart-pole", 475), ("counting", 9.5), ("centred", -5), ("within-limit", 8)]
)
def test_a_healthy_run_has_no_fault_at_any_point(trained, name, solved):
    run = Run.read(trained(name))
    assert run.latest("return") > solved
    assert not [it.title for rows in range(len(run) + 1) for it in findings_of(cut(run, rows)) if it.is_fault]
    assert "No check found a fault" in Document.of(run.path).text


@pytest.mark.parametrize(
    ("name", "title", "flag"),
    [
        ("rash", "Entropy collapsed", "--ent-coef 0.01"),
        ("rash", "Updates are too large", "--learning-rate 0.0003"),
        ("endless", "No episode ever ends", "--n-envs 1"),
        ("unrewarded", "Every episode earns the same", "--init RUN"),
        ("hasty", "The line search keeps failing", "--line-search-max-iter 10"),
        ("lottery", "The return has not risen", "--steps 1.3e5"),
        ("lottery", "The critic explains nothing", "--critic-learning-rate 0.003"),
        ("over-limit", "The cost is over its limit", "--cost-limit 10"),
        ("saturated", "Actions sit on their bounds", "--squash"),
    ],
)
def test_a_fault_is_named_with_a_flag_to_try(trained, name, title, flag):
    assert flag in findings(trained(name))[title]
    text = Document.of(trained(name)).text
    assert title in text and flag in text and "No check found a fault" not in text


@pytest.mark.parametrize(("kept", "is_fault"), [(0.3, True), (0.8, False)])
def test_a_deep_fall_is_a_collapse_and_a_dip_is_a_remark(trained, tmp_path, kept, is_fault):
    folder = shutil.copytree(trained("counting"), tmp_path / "run")
    pg.resume(folder, 4000, toy(reward=lambda env, action: kept * action), progress=False)
    assert ("The return collapsed" in findings(folder)) == is_fault
    assert ("The return is well below its best" in findings(folder, faults=False)) != is_fault


def test_a_good_start_that_stays_good_is_no_fault(trained):
    """The rest of a solved run stands for fine-tuning: no rise, and nothing for a critic to explain."""
    run = Run.read(trained("cart-pole"))
    solved = dataclasses.replace(run, columns={name: np.tile(it[-5:], 6) for name, it in run.columns.items()})
    for warmup in ("none", 20_480):
        found = findings_of(dataclasses.replace(solved, settings=run.settings | {"critic_warmup": warmup}))
        assert any(it.is_fault for it in found) == (warmup == "none")


def test_divergence_is_named(tmp_path):
    with contextlib.suppress(pg.UsageError):
        pg.train(pg.A2C(hidden=(), n_steps=64, learning_rate=1e3), steering(0), tmp_path, workers=0)
    assert "The numbers blew up" in findings(tmp_path)


def test_episodes_that_stop_ending_are_noticed(tmp_path):
    env = toy(length=lambda env: 10 if env.total_steps < 50 else 10**9)
    pg.train(A2C, env, tmp_path, steps=35_000, workers=0, progress=False)
    assert "Episodes have stopped ending" in findings(tmp_path)


def test_a_run_that_ends_while_rising_is_told_to_go_on(trained):
    run = Run.read(trained("cart-pole"))
    short = dataclasses.replace(cut(run, 10), settings={"steps": 20_000})
    assert [it.title for it in findings_of(short)] == ["The return is still rising"]
    assert not findings_of(run)


def test_the_time_adds_up_and_goes_to_what_took_it(trained, tmp_path):
    def dawdle(agent, row):
        time.sleep(2 * 1024 / row["steps_per_second"])

    trained("counting")  # compiles
    options = {"steps": 9000, "eval_every": 1000, "eval_episodes": 1, "workers": 0, "progress": False}
    pg.train(A2C, toy(), tmp_path, callbacks=[dawdle], **options)
    run = Run.read(tmp_path)
    spent = time_spent(run)
    assert spent["compiling"] + spent["collecting"] + spent["updating"] == pytest.approx(
        run.latest("seconds")
    )
    assert max(spent, key=spent.get) == "evaluating, saving"
    assert "Evaluation takes longer than training" in findings(tmp_path, faults=False)


def test_predicted_and_measured_improvement_are_in_the_same_units(trained):
    """Here an action only earns its own reward, so the surrogate is exact. A2C has four updates a row."""
    run = Run.read(trained("counting"))
    _, predicted, measured, _ = improvements(run)
    assert run["updates"][0] == 4 and run["length"][0] == 10
    assert predicted.sum() == pytest.approx(measured.sum(), rel=0.25)


@pytest.mark.parametrize(
    ("name", "own"), [("finite-difference", "return-by-time"), ("reinforce", "kl"), ("mpo", "kl_discrete")]
)
def test_each_family_of_algorithms_has_its_charts(name, own, tmp_path):
    pg.train(small(name), COMPILED, tmp_path, steps=2100, n_envs=4, progress=False)
    assert {"return", "time", own} <= Document.of(tmp_path).figures.keys()


def test_the_kl_and_the_cost_are_drawn_against_their_limits(trained):
    figures = Document.of(trained("over-limit")).figures
    assert figures["kl"]["data"][-1]["y"][0] == pytest.approx(0.01)
    assert [trace["y"][-1] for trace in figures["cost"]["data"]] == [10, 5]


def test_a_run_is_reported_before_during_and_after_training(tmp_path):
    seen = []

    def look(agent, row):
        seen.append(Document.of(tmp_path).text)
        return len(seen) == 2

    pg.train(A2C, toy(), tmp_path, callbacks=[look], workers=0, progress=False)
    assert "Still training, at 0 of 100,000" in seen[0] and "no metrics yet" in seen[0]
    assert "Still training, at 1,024 of" in seen[1] and "too early" in seen[1]
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("3072,12")  # as a kill leaves it
    assert "Stopped at 2,048 of" in Document.of(tmp_path).text
    (tmp_path / "checkpoint.safetensors").write_bytes(b"cut")
    page = Document.of(tmp_path)
    assert "The checkpoint cannot be read" in page.text and "return" in page.figures


def test_a_clone_shows_its_held_out_loss(tmp_path):
    observations = np.linspace(-1, 1, 100)[:, None]
    pg.clone((observations, (observations[:, 0] > 0) * 1), toy(), out=tmp_path, hidden=(), progress=False)
    page = Document.of(tmp_path)
    assert "held_out_loss" in page.figures and "return" not in page.figures
    assert "The held-out loss went from" in page.text


@every_algorithm
def test_a_lone_checkpoint_shows_its_settings(name, tmp_path, capsys):
    assert main(["report", shutil.copy(CHECKPOINTS / f"{name}.safetensors", tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path / name}.report.html\n"
    text = Document((tmp_path / f"{name}.report.html").read_text("utf-8")).text
    assert ALGORITHMS[name] in text and "holds no metrics" in text and "gamma" in text


def test_only_a_report_is_replaced(tmp_path):
    with pytest.raises(pg.UsageError, match="nothing at"):
        pg.report(tmp_path / "missing")
    with pytest.raises(pg.UsageError, match="holds no run"):
        pg.report(tmp_path)
    assert not list(tmp_path.iterdir())
    written(tmp_path, {"steps": [1, 2]})
    assert pg.report(tmp_path) == pg.report(tmp_path / "checkpoint.safetensors") == tmp_path / "report.html"
    (tmp_path / "report.html").write_text("my own notes")
    for out in (None, tmp_path / "metrics.csv"):
        with pytest.raises(pg.UsageError, match="not a report"):
            pg.report(tmp_path, out)
    assert (tmp_path / "report.html").read_text() == "my own notes"
    assert pg.report(tmp_path, tmp_path / "new" / "other.html").is_file()


def test_a_strangers_run_imports_nothing(tmp_path):
    assert "on this:Env-v0" in Document.of(written(tmp_path, {"steps": [1]}, env="this:Env-v0")).text
    assert "this" not in sys.modules


@given(arrays(float, st.integers(1, 300), elements=st.floats(-1e9, 1e9)), st.integers(1, 20))
def test_thinning_keeps_the_extremes_of_every_span(values, count):
    kept = drawing.extremes(values, count)
    assert len(kept) <= 2 * count + 2 and (kept[0], kept[-1]) == (0, len(values) - 1)
    for span in np.split(np.arange(len(values)), drawing.spans(len(values), count)[1:]):
        shown = values[np.intersect1d(span, kept)]
        assert (shown.min(), shown.max()) == (values[span].min(), values[span].max())


def test_a_long_run_gives_a_small_file_that_keeps_its_spikes(tmp_path):
    noise = np.random.default_rng(0).random((4, 100_000))
    columns = {"steps": 1000 * np.arange(1, 100_001)} | dict(
        zip(["return", "kl", "value", "mine"], noise, strict=True)
    )
    columns["kl"][54_321], columns["return"][777] = 50, -50
    page = Document.of(written(tmp_path, columns))
    assert len(page.source.encode()) < 6e6
    for name, steps, value in (("kl", 54_322_000, 50), ("return", 778_000, -50)):
        assert (steps, value) in zip(*(page.figures[name]["data"][0][axis] for axis in "xy"), strict=True)


METRICS = ["seconds", "episodes", "return", "return_error", "length", "kl", "kl_limit", "entropy", "updates"]
METRICS += ["explained_variance", "predicted_improvement", "on_bounds", "rejected_updates", "cost"]
METRICS += ["cost_limit", "eval_return", "steps_per_second", "collect_share", "pause_seconds"]


@pytest.mark.filterwarnings("error")
@given(st.sampled_from(list(ALGORITHMS)), st.integers(0, 60), st.integers(0, 2**32), st.floats(0, 1))
def test_any_metrics_give_a_page_and_flags_that_exist(name, rows, seed, odd_share):
    rng = np.random.default_rng(seed)
    run = Run.read(CHECKPOINTS / f"{name}.safetensors")
    columns = {"steps": 1000.0 * np.arange(1, rows + 1)}
    for metric in METRICS:
        odd = rng.choice([np.nan, np.inf, -np.inf, 0, -1, 3e38])
        columns[metric] = np.where(
            rng.random(rows) < odd_share**4, odd, rng.random(rows) * 10.0 ** rng.integers(-3, 3)
        )
    page = run_page(dataclasses.replace(run, columns=columns, settings=run.defaults))
    require_valid_flags(run, page.findings)
    figures = [chart.figure for section in page.sections for chart in section.charts]
    json.dumps(figures, allow_nan=False, default=np.ndarray.tolist)


def comparison(folder, names, env, error):
    """The first variant is the better. Of the second's six runs, one failed and one is not done."""
    cells = [stored.Cell(name, env, 6) for name in names]
    stored.write_json(folder / stored.INDEX_NAME, stored.Index(10_000, 20, cells))
    steps = 1000 * np.arange(1, 31)
    for name, rise, seeds in zip(names, (100, 0), (6, 4), strict=True):
        for seed in range(seeds):
            run = stored.run_folder(folder, name, env, seed)
            curve = {"return": np.linspace(0, rise, 30) + seed**2, "return_error": np.ones(30)}
            written(run, {"steps": steps, "seconds": steps / 100} | curve)
            stored.write_json(run / stored.RESULT_NAME, stored.Result({}, rise + seed**2, 10_000, 3.0))
    failed = stored.run_folder(folder, names[1], env, 4) / stored.RESULT_NAME
    stored.write_json(failed, stored.Result({}, error=error))
    return folder


def test_a_comparison_shows_intervals_failures_and_faults(tmp_path):
    page = Document.of(comparison(tmp_path, ["good", "bad"], "Task-v0", "Traceback\nKeyError: 'speed'"))
    value, low, high = interquartile_mean(100 + np.arange(6) ** 2, 500)
    band, line, lone = page.figures["env-0-steps"]["data"]
    middle = len(band["y"]) // 2
    assert [line["y"][-1], *band["y"][middle - 1 : middle + 1]] == pytest.approx([value, low, high])
    assert lone["name"] == "bad"  # too few runs for an interval
    for expected in (
        "On Task-v0, good has the highest interquartile mean, 107.",
        "do not show that good is better than bad",
        "Seed 4: KeyError: 'speed'",
        "bad on Task-v0: the return has not risen in 4 of 4 runs",
        "Too few runs (4)",
        "1 of 6 runs are not done",
    ):
        assert expected in page.text


def test_a_study_shows_its_trials_and_then_its_check(tmp_path):
    stored.write_json(tmp_path / STUDY_NAME, Record({}, {"algorithm": "ppo"}, {"name": "Task-v0"}))
    assert "No trial with other settings" in Document.of(tmp_path).text
    trials = [Trial(0, {}, "finished", 1.0, {10: 1.0}), Trial(1, {"gamma": 0.5}, "finished", 2.0, {10: 2.0})]
    for trial in [*trials, Trial(2, {"gamma": 0.1}, "failed", error="KeyError: 'speed'")]:
        stored.write_json(tmp_path / "trials" / f"{trial.number}.json", trial)
    page = Document.of(tmp_path)
    assert "best trial is trial-1, with gamma = 0.5" in page.text and "KeyError: 'speed'" in page.text
    assert "not been checked" in page.text and len(page.figures["trials"]["data"]) == 2
    comparison(tmp_path / "check", ["trial-1", "defaults"], "Task-v0", "error")
    assert "trial-1 has the highest" in Document.of(tmp_path).text


def in_a_browser(report, profile):
    """The page once its scripts have run. A request would break its security policy, which is logged."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium")
    with report.open("a") as file:
        file.write("<script>console.log('the end')</script>")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={profile}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    result = subprocess.run([chromium, *flags, report.as_uri()], capture_output=True, text=True, timeout=120)
    assert re.findall(r':CONSOLE\S* "(.*)", source', result.stderr) == ["the end"]
    page = Document(result.stdout)
    drawn = [tag for tag, attributes in page.tags if "js-plotly-plot" in attributes.get("class", "")]
    assert len(drawn) == len(page.figures) > 2
    assert not {"img", "b"} & {tag for tag, _ in page.tags}
    links = [
        value
        for _, attributes in page.tags
        for key, value in attributes.items()
        if key.endswith(("href", "src"))
    ]
    assert all(link.startswith(("#", "data:")) for link in links)
    return page


def test_a_run_is_drawn_in_a_browser_and_markup_stays_text(trained, tmp_path):
    columns = Run.read(trained("rash")).columns
    name = MARKUP if os.name == "posix" else "&lt;"
    folder = written(tmp_path / name, columns | {LINK: columns["kl"]}, env=LINK, note=MARKUP)
    page = in_a_browser(pg.report(folder), tmp_path / "profile")
    assert {name, LINK, f"PPO on {LINK}", MARKUP, "Updates are too large"} <= {*page.texts}


def test_a_comparison_is_drawn_in_a_browser_and_markup_stays_text(tmp_path):
    folder = comparison(tmp_path / "comparison", [MARKUP, LINK], LINK, MARKUP)
    page = in_a_browser(pg.report(folder), tmp_path / "profile")
    assert page.drawn.count(MARKUP) == page.drawn.count(LINK) == 3  # two legends and an axis
    assert f"Seed 4: {MARKUP}" in page.text
