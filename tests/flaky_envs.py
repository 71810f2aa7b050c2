"""Environments that take their process down. Imports no JAX, so that workers start quickly."""

import contextlib
import os
import resource
import signal
import subprocess
import time

from toy_envs import Toy


def segfault():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.SIGSEGV)


def fails_once(how, marker):
    """The first copy to reach the third step of an episode fails there, and leaves the file `marker`."""

    def reward(env, action):
        if env.t == 3:
            with contextlib.suppress(FileExistsError):
                marker.touch(exist_ok=False)
                {"raise": lambda: 1 / 0, "segfault": segfault, "hang": lambda: time.sleep(600)}[how]()
        return 1.0

    return Toy(reward=reward)


def starts_a_server(folder):
    env, server = (
        fails_once("segfault", folder / "failed"),
        subprocess.Popen(["sleep", "600"], close_fds=False),
    )
    env.close = lambda: server.kill() or server.wait()
    return env
