"""The jobs on which libraries are compared at equal work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    peers: tuple[str, ...]
    n_envs: int = 1
    n_steps: int = 1
    n_epochs: int = 10
    batch_size: int = 64
    width: int = 64
    activation: str = "tanh"
    recurrent: bool = False
    chunk: int = 2048  # steps between two looks at the clock


LEARNING_STARTS = 256
BUFFER_SIZE = 100_000
CG_STEPS = 15
GYMNASIUM_PEERS = ("sb3", "sbx", "rltools")

WORKLOADS = {
    "W1": Workload("ppo", "HalfCheetah-v5", GYMNASIUM_PEERS, n_steps=2048),
    "W2": Workload("ppo", "HalfCheetah-v5", GYMNASIUM_PEERS, n_envs=16, n_steps=128, batch_size=256),
    "W3": Workload("trpo", "HalfCheetah-v5", ("sb3",), n_envs=16, n_steps=128, batch_size=128),
    "W4": Workload(
        "sac", "HalfCheetah-v5", GYMNASIUM_PEERS, batch_size=256, width=256, activation="relu", chunk=150
    ),
    "W5": Workload("sac", "Pendulum-v1", GYMNASIUM_PEERS, batch_size=100, activation="relu", chunk=300),
    "W6": Workload(
        "ppo",
        "jax:Pendulum-v1",
        ("rejax",),
        n_envs=4,
        n_steps=1024,
        n_epochs=2,
        batch_size=256,
        activation="relu",
        chunk=25 * 4096,
    ),
    "Memory": Workload(
        "ppo", "tasks:PositionsOnly-v0", ("contrib",), n_envs=16, n_steps=128, batch_size=256, recurrent=True
    ),
    "Masks": Workload("ppo", "Taxi-v4", ("contrib",), n_envs=16, n_steps=128, batch_size=256),
    "Pong": Workload(
        "ppo", "ALE/Pong-v5", ("sb3",), n_envs=8, n_steps=128, n_epochs=4, batch_size=256, chunk=1024
    ),
}
NUMBERED = [name for name in WORKLOADS if name.startswith("W")]
