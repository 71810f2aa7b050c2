"""A real Ray cluster of two nodes that can reach nothing but loopback.

Left to itself, Ray probes cloud metadata addresses and posts a report, even when told not to. So it runs only
in a network namespace, and in a process namespace, which ends all its processes with the command.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

NAMESPACES = [
    *("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"; exit', "sh"),
]
MARK = "POLICYGRAD_ISOLATED_RAY"


def can_isolate():
    probe = shutil.which("unshare") and subprocess.run([*NAMESPACES, "true"], capture_output=True)
    return bool(probe) and probe.returncode == 0


def run_isolated(command, **options):
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # short, for the sockets' paths
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            MARK: "1",
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        }
        return subprocess.run([*NAMESPACES, *map(str, command)], env=variables, **options)


def is_isolated():
    return MARK in os.environ and [name for _, name in socket.if_nameindex()] == ["lo"]


@contextlib.contextmanager
def two_nodes(cores_each):
    if not is_isolated():
        raise RuntimeError("Ray may be started only under run_isolated.")
    os.environ |= {  # less to start, and a dead node is noticed sooner
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
    }
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            add_node(cluster, cores_each)
        yield cluster
    finally:
        cluster.shutdown()


def add_node(cluster, cores):
    small = {"object_store_memory": 80 * 2**20, "include_dashboard": False, "include_log_monitor": False}
    return cluster.add_node(num_cpus=cores, no_monitor=True, **small)
