"""Joins the cluster at one address, and never starts one."""

import importlib.metadata
import logging
import os
import signal
import socket
import threading
import urllib.parse
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle
import psutil
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from policygrad.cluster.modules import Modules
from policygrad.envs.processes import ONE_CORE
from policygrad.envs.worker import START_SECONDS
from policygrad.errors import UsageError, WorkerError

ANSWER_SECONDS = 3.0
POLL_SECONDS = 0.5
SAME_EVERYWHERE = ("policygrad", "jax", "gymnasium")
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP2_SETTINGS_FRAME = b"\x04"


class Connection:
    """A hold on the process's one session with Ray. The last to close ends it, unless the user began it."""

    _addresses: ClassVar[dict[str | None, str]] = {}  # of the sessions begun here
    _holds: ClassVar[set["Connection"]] = set()

    def __init__(self, address: str) -> None:
        modules = Modules.imported()
        if _session() is None:
            _join(address)
            self._addresses[_session()] = address
        elif address not in (self._addresses.get(_session()), now := ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"This process is already connected to the cluster at {now}. Give that address, or first "
                "close whatever uses it."
            )
        self._session = _session()
        self._holds.add(self)
        try:
            # Ray reuses a process only for equal variables, so none can hold an older copy of a module.
            variables = ONE_CORE | {"JAX_PLATFORMS": "cpu", "POLICYGRAD_MODULES": modules.digest}
            self.options: dict[str, Any] = {"runtime_env": {"env_vars": variables}}
            self.modules = ray.put(modules)
            self.cores = sum(int(node["Resources"]["CPU"]) for node in working_nodes())
            if not self.cores:
                raise UsageError(f"The cluster at {address} has no CPUs. Add a machine with `ray start`.")
            self._require_same_versions()
        except BaseException:
            self.close()
            raise

    @property
    def is_open(self) -> bool:
        return self in self._holds and self._session == _session()

    def require_open(self) -> None:
        """Without a connection, most of Ray's functions would start a cluster of their own."""
        if not self.is_open:
            raise UsageError("The connection to the cluster was closed, perhaps by ray.shutdown().")

    def close(self) -> None:
        was_ours = self.is_open and self._session in self._addresses
        self._holds.discard(self)
        if was_ours and not any(other.is_open for other in self._holds):
            ray.shutdown()
            _let_ray_print(True)

    def _require_same_versions(self) -> None:
        def versions(names: tuple[str, ...]) -> list[str]:  # nested, so that it runs without policygrad
            found = [next(iter(importlib.metadata.distributions(name=name)), None) for name in names]
            return [
                f"{name} {it.version}" if it else f"no {name}" for name, it in zip(names, found, strict=True)
            ]

        task, nodes = ray.remote(versions).options, working_nodes()
        answers = [task(**self.options, **beside_others(node)).remote(SAME_EVERYWHERE) for node in nodes]
        for node, answer in zip(nodes, answers, strict=True):
            machine = f"The cluster's machine {node['NodeManagerAddress']}"
            try:
                found = ray.get(answer, timeout=START_SECONDS)
            except RayError as error:
                raise WorkerError(f"{machine} cannot start a process. {error}") from None
            for ours, theirs in zip(versions(SAME_EVERYWHERE), found, strict=True):
                if ours != theirs:
                    raise UsageError(
                        f"{machine} has {theirs}, and this one has {ours}. Install the same on both."
                    )


def working_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def beside_others(node: dict[str, Any]) -> dict[str, Any]:
    """The options that start a process on `node` without waiting for a free core."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)}


def unpickle(modules: Modules, payload: bytes) -> Any:
    """In a process of the cluster, load something that may name the user's own modules."""
    context = ray.get_runtime_context()
    modules.install(Path(context.get_temp_dir(), context.get_session_name(), "policygrad"))
    return cloudpickle.loads(payload)


def _session() -> str | None:
    return ray.get_runtime_context().get_worker_id() if ray.is_initialized() else None


def _join(address: str) -> None:
    _require_ray_at(address)
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise UsageError(
            f"This machine must first join the cluster: ray start --address {address} --num-cpus 0"
        )
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        # Under `uv run`, Ray's hook would upload the whole working folder.
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, _skip_env_hook=True)
    except (ConnectionError, RuntimeError) as error:
        ray.shutdown()
        raise UsageError(f"Cannot join the cluster at {address}. {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination or signal.SIG_DFL)
    _let_ray_print(False)


def _let_ray_print(allowed: bool) -> None:
    """It reports a worker's death on standard output, among the results, and no public option stops that."""
    ray._private.worker._worker_logs_enabled = allowed


def _require_ray_at(address: str) -> None:
    """Ray itself would keep trying a wrong address for minutes, and starts a cluster for some words."""
    hint = "Give the HOST:PORT that `ray start --head` printed."
    try:
        place = urllib.parse.urlsplit(f"//{address}")
        if not (place.hostname and place.port) or place.netloc != address or "@" in address:
            raise ValueError
    except ValueError:
        raise UsageError(f"{address!r} is not the address of a Ray cluster. {hint}") from None
    try:
        with socket.create_connection((place.hostname, place.port), ANSWER_SECONDS) as server:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            server.sendall(HTTP2_GREETING)
            if server.recv(4, socket.MSG_WAITALL)[3:] != HTTP2_SETTINGS_FRAME:
                raise ConnectionError("something else does")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"No Ray cluster answers at {address} ({error}). {hint}") from None
