"""Virtual environments for the libraries that policygrad is compared with, and never depends on."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {
    "peers": [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sb3-contrib",
        "sbx-rl==0.28.0",
        "rltools==2.2.1",
        "gymnasium[mujoco]",
        "ale-py==0.12.1",
    ],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],  # gymnax pins other versions of JAX's libraries
    "tianshou": ["torch==2.13.0", "tianshou==2.1.0", "gymnasium[mujoco]"],
}


def interpreter(side):
    """The Python that has this side's library, installed on first use."""
    name = side if side in PACKAGES else "peers"
    folder = ROOT / f".venv-{name}"
    if not (folder / "installed").exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "psutil", *PACKAGES[name]], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"
