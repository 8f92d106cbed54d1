"""A sweep on a real two-node Ray cluster, compared with the same sweep on this machine."""

import ipaddress
import json
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from opencda_marl.jobs.evaluate import evaluate_run
from tests.networks import NETWORK_BUILDERS
from tests.opencda_marl.sweeps.support import read_result_rows
from tests.support import build_command, run_script


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes with one CPU each, which listen on loopback and open no external connection."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Selects loopback on any system.
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    pytest.importorskip("ray")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # The API server queries cloud metadata addresses, even with dashboard and usage statistics off.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    node_args = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
    fast_health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    head_args = node_args | {
        "include_dashboard": False,
        "no_monitor": True,
        "_system_config": fast_health_checks,
    }
    ray_cluster = Cluster(initialize_head=True, head_node_args=head_args)
    ray_cluster.worker_node = ray_cluster.add_node(**node_args)
    yield ray_cluster
    ray_cluster.shutdown()


def test_ray_results_equal_local_results_after_node_is_killed(cluster, tmp_path):
    NETWORK_BUILDERS["large coordinates"](tmp_path / "custom.net.xml")
    config_file = tmp_path / "custom.sumocfg"
    config_file.write_text('<configuration><net-file value="custom.net.xml"/></configuration>')
    arguments = ["--profiles", "tabular/intersection/iql", "--seeds", 0, 1]
    arguments += ["--evaluate-at", "scenario.demand_vph=300"]
    settings = {
        "MARL.iql.episodes": 4,
        "training.validations": 2,
        "training.validation_episodes": 1,
        "evaluation.episodes": 2,
        "evaluation.report": False,
        "scenario.network": config_file,
    }
    local_directory, ray_directory = tmp_path / "local", tmp_path / "ray"
    process = run_script("sweep.py", *arguments, "--out", local_directory, settings=settings)
    assert process.returncode == 0, process.stderr

    check_infeasible_cells_are_rejected(cluster, tmp_path / "rejected")

    raylet = psutil.Process(cluster.worker_node.all_processes["raylet"][0].process.pid)
    arguments += ["--out", ray_directory, "--ray", cluster.address]
    with subprocess.Popen(build_command("sweep.py", *arguments, settings=settings)) as sweep:
        while not any(map(is_cell_process, raylet.children(recursive=True))):
            assert sweep.poll() is None
            time.sleep(0.1)
        addresses = list_descendant_addresses()
        for node_process in (*raylet.children(recursive=True), raylet):
            node_process.kill()
    assert sweep.returncode == 0
    assert all(address.is_loopback for address in addresses), addresses
    check_equal_results(local_directory, ray_directory)


def is_cell_process(process):
    with suppress(psutil.NoSuchProcess):
        return "opencda_marl.sweeps.child" in process.cmdline()
    return False


def list_descendant_addresses():
    """Return the local and remote IP address of every socket of this process's descendants."""
    addresses = {
        ipaddress.ip_address(endpoint.ip)
        for process in psutil.Process().children(recursive=True)
        for connection in process.net_connections()
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    }
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def check_infeasible_cells_are_rejected(cluster, sweep_directory):
    """No node has two CPUs or a GPU, so the sweep must exit before it writes anything."""
    arguments = "--profiles", "marl/intersection/mappo", "--out", sweep_directory
    for settings, expected_message in (
        ({"training.workers": 2}, "need a node with 2 CPU(s) and 0 GPU(s)"),
        ({"training.device": "cuda"}, "need a node with 1 CPU(s) and 1 GPU(s)"),
    ):
        process = run_script("sweep.py", *arguments, "--ray", cluster.address, settings=settings)
        assert process.returncode == 2
        assert expected_message in process.stderr
    assert not sweep_directory.exists()


def check_equal_results(local_directory, ray_directory):
    directories = local_directory, ray_directory
    local_rows, ray_rows = (
        [row | {"training_seconds": 0} for row in read_result_rows(directory)]
        for directory in directories
    )
    assert local_rows == ray_rows

    local_table, ray_table = ((directory / "table.md").read_text() for directory in directories)
    assert local_table == ray_table
    assert "at 300 veh/h" in local_table

    cell_path = local_rows[0]["folder"]
    local_manifest, ray_manifest = (
        json.loads((directory / cell_path / "run.json").read_text()) for directory in directories
    )
    assert local_manifest["hashes"] == ray_manifest["hashes"]
    assert evaluate_run(ray_directory / cell_path)["changed_settings"] == []
