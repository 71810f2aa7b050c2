"""Time one library on one workload and print the figures as JSON. Run by `equal_work.py`."""

import importlib
import json
import sys
import time
from pathlib import Path

import psutil

from workloads import LEARNING_STARTS, WORKLOADS

WARM_UP_CHUNKS = 3  # past the replay's filling and any second compilation


def peak_megabytes():
    """The peak resident sizes of this process and its children, added up."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    lines = [line for p in processes for line in Path(f"/proc/{p.pid}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def main(side, name, seconds, launched):
    work = WORKLOADS[name]
    train = importlib.import_module(f"sides.{side}").trainer(work)
    for _ in range(WARM_UP_CHUNKS):
        train()
    warm = time.time()
    steps = 0
    while (elapsed := time.time() - warm) < float(seconds):
        train()
        steps += work.chunk
    speed = steps / elapsed
    steps_with_updates = WARM_UP_CHUNKS * work.chunk - LEARNING_STARTS * (work.algorithm == "sac")
    start_up = warm - float(launched) - steps_with_updates / speed
    jax = getattr(sys.modules.get("jax"), "__version__", None)
    print(json.dumps({"speed": speed, "start_up": start_up, "memory": peak_megabytes(), "jax": jax}))


if __name__ == "__main__":
    main(*sys.argv[1:])
