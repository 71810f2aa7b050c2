import csv
import json
import signal
import sys
import tomllib

import gymnasium
import psutil
import pytest

import policygrad as pg
from policygrad.cli import main

from support import run_python, start_command, wait_until

QUICK = ["--hidden", "16", "--n-steps", "16", "--n-envs", "4"]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, expect=0):
        code = main(line.replace("QUICK", " ".join(QUICK)).split())
        output = capsys.readouterr()
        assert code == expect, output.err
        return output.err if expect else output.out

    return run


def step_column(folder):
    with (folder / "metrics.csv").open() as file:
        return [int(row["steps"]) for row in csv.DictReader(file)]


def test_the_main_job_solves_cartpole(command, tmp_path):
    command("train ppo CartPole-v1 --out run")
    result = json.loads(command("eval run --json"))
    assert result["mean"] >= 475 and len(result["returns"]) == 20 and result["std"] >= 0
    assert json.loads(command("eval run/checkpoint.safetensors --json")) == result
    header = (tmp_path / "run/metrics.csv").read_text().split("\n")[0].split(",")
    assert {"return", "kl", "entropy", "explained_variance", "clip_fraction", "predicted_improvement"} <= {
        *header
    }


def test_flags_override_the_file_and_a_runs_config_trains_again(command, tmp_path):
    (tmp_path / "mine.toml").write_text(
        "\ufeffGamma = 0.5\r\n\r\nclip-range = 0.1\r\nsteps = 1e2\r\n", "utf-8"
    )
    command("train ppo CartPole-v1 QUICK --config mine.toml --gamma 0.8 --out a")
    config = tomllib.loads((tmp_path / "a/config.toml").read_text())
    assert (config["gamma"], config["clip_range"], config["steps"], config["hidden"]) == (0.8, 0.1, 100, [16])
    command("train ppo CartPole-v1 --config a/config.toml --out b")
    assert command("eval a") == command("eval b")
    assert "holds settings for ppo, not sac" in command("train sac CartPole-v1 --config a/config.toml", 2)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("trian", "Did you mean train?"),
        ("train pop CartPole-v1", "Did you mean ppo?"),
        ("tune pop CartPole-v1 --gamma 0.9", "Did you mean ppo?"),
        ("train --out ppo sac CartPole-v1 --tau 2", "tau cannot be"),
        ("train ppo", "required: ENV"),
        ("train ppo cartpole-v1", "Did you mean CartPole-v1?"),
        ("train ppo jax:Pendulum", "Did you mean jax:Pendulum-v1?"),
        ("train ppo nowhere:Env-v0", "no module nowhere"),
        ("train ppo CartPole-v1 --learning-rat 1", "Did you mean --learning-rate?"),
        ("train ppo CartPole-v1 --gamma 1.5", "<= 1"),
        ("train ppo CartPole-v1 --learning_rate inf", "finite"),
        ("train ppo CartPole-v1 --steps 1.5", "Expected int"),
        ("train ppo CartPole-v1 --advantage gea", "Did you mean gae?"),
        ("train ppo CartPole-v1 --config missing.toml", "Cannot read missing.toml"),
        ("train sac CartPole-v1 --recurrent", "cannot be recurrent"),
        ("train sac CartPole-v1 --anchor-coef 1", "--init"),
        ("eval nothing", "no checkpoint at nothing"),
    ],
)
def test_a_mistake_gets_a_short_message_with_the_fix(command, tmp_path, line, fix):
    message = command(line, expect=2)
    assert fix in message and message.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_the_line_that_installs_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert 'pip install ".[tensorboard]"' in command("train ppo CartPole-v1 QUICK --tensorboard", 2)
    assert 'pip install ".[box2d]"' in command("train ppo LunarLander-v3", 2)


def test_tensorboard_gets_the_metrics(command, tmp_path):
    command("train ppo CartPole-v1 QUICK --steps 100 --tensorboard --out run")
    (events,) = (tmp_path / "run/tensorboard").iterdir()
    assert b"explained_variance" in events.read_bytes()


def test_the_users_own_exception_keeps_its_traceback(command):
    with pytest.raises(KeyError, match="own bug"):
        command("train ppo toy_envs:Faulty-v0 QUICK")


def test_a_folder_with_a_run_is_refused_and_resume_goes_on(command, tmp_path):
    command("train ppo CartPole-v1 QUICK --steps 128 --out run")
    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    assert "policygrad resume run" in command("train sac CartPole-v1 --out run", 2)
    assert "give --steps" in command("resume run", 2)
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    command("resume run --steps 64")
    assert step_column(tmp_path / "run") == [128, 192]
    (tmp_path / "run/checkpoint.safetensors").rename("alone.safetensors")
    command("resume alone.safetensors --steps 64")
    assert pg.load("alone.safetensors").steps == 256


def test_resume_holds_the_folder_from_before_it_reads(command, tmp_path):
    command("train ppo CartPole-v1 QUICK --steps 64 --out run")

    def make():
        assert "Another process" in command("resume run --steps 64", 2)
        return gymnasium.make("CartPole-v1")

    assert pg.resume("run", 64, make, workers=0, progress=False).steps == 128


def test_numbers_are_read_as_people_type_them_and_resume_takes_edits(command, tmp_path):
    flags = "--hidden 8,8 --gamma .9 --steps 1_00 --target-return -1.5e9 --n-steps 16 --n-envs 4"
    command(f"train ppo CartPole-v1 {flags} --out run")
    config = tmp_path / "run/config.toml"
    config.write_text(config.read_text().replace("\nlearning_rate = 0.0003", "\nlearning_rate = 0.001"))
    command("resume run --steps 1")
    assert pg.load("run").algorithm == pg.PPO(hidden=(8, 8), gamma=0.9, n_steps=16, learning_rate=0.001)
    config.write_text(config.read_text().replace('"tanh"', '"relu"'))
    assert "activation=tanh, which cannot become relu" in command("resume run --steps 1", 2)


def test_a_strangers_run_imports_nothing_until_the_user_names_it(command, tmp_path):
    (tmp_path / "stranger.py").write_text(
        "import gymnasium, toy_envs\nopen('imported', 'w').close()\n"
        "gymnasium.register('Theirs-v0', toy_envs.noisy)"
    )
    command("train ppo stranger:Theirs-v0 QUICK --steps 1 --out run")
    (tmp_path / "imported").unlink()
    del sys.modules["stranger"], gymnasium.registry["Theirs-v0"]
    assert "--env stranger:Theirs-v0" in command("eval run", 2)
    assert "--env stranger:Theirs-v0" in command("resume run --steps 1", 2)
    pg.load("run").predict([0.0])
    assert not (tmp_path / "imported").exists()
    assert "Mean return" in command("eval run --env stranger:Theirs-v0")


def test_training_stops_at_the_target_return(command, tmp_path):
    command("train ppo CartPole-v1 --steps 1e6 --target-return 100 --eval-every 4000 --out run")
    with (tmp_path / "run/metrics.csv").open() as file:
        scores = [float(row["eval_return"]) for row in csv.DictReader(file) if row["eval_return"]]
    assert scores[-1] >= 100 > max(scores[:-1], default=0)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes(command, tmp_path, sent):
    run, killed = tmp_path / "run", sent == signal.SIGKILL
    flags = ["--steps", "1e9", "--workers", "1", "--out", run, "--checkpoint-seconds", 0 if killed else 1e6]
    # A shell's background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    with start_command("train", "ppo", "CartPole-v1", *QUICK, *flags) as process:
        try:
            wait_until(lambda: (run / "metrics.csv").exists() and len(step_column(run)) >= 3)
            assert "Another process" in command("resume run", 2)
            (worker,) = psutil.Process(process.pid).children()
        finally:
            process.send_signal(sent)
        _, errors = process.communicate()
    assert "Traceback" not in errors and process.returncode == (-sent if killed else 128 + sent)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 20)
    saved = pg.load(run).steps
    assert saved >= step_column(run)[-2 if killed else -1]
    with (run / "metrics.csv").open("a") as file:
        file.write("99999999,1")  # a row that the crash cut off
    command("resume run --steps 64")
    assert step_column(run) == sorted(set(step_column(run))) and step_column(run)[-1] == saved + 64


HELP = """
import contextlib, sys
from policygrad import cli

for command in ["--help", *cli.COMMANDS]:
    with contextlib.suppress(SystemExit):
        cli.main([command, "--help"])
assert not {"jax", "numpy", "gymnasium"} & sys.modules.keys()
"""


def test_help_imports_nothing_heavy():
    printed = run_python("-c", HELP)
    assert "--n-envs" in printed and "--off-policy-kl" in printed
