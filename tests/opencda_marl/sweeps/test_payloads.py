"""Storing the files that a remote cell returns, and the resources that it requests from Ray."""

from unittest.mock import Mock

import pytest

from opencda_marl.sweeps import ray_runner
from opencda_marl.sweeps.payloads import RemoteResult, store_result
from opencda_marl.sweeps.planning import plan_cells
from opencda_marl.sweeps.stored_cells import CellStatus

REMOTE_FILES = (
    "checkpoints/best/state.json",
    "evaluation/summary.json",
    "evaluations/finished/summary.json",
    "evaluations/new/summary.json",
)


@pytest.mark.parametrize(
    ("local_file_count", "was_finished", "expected"),
    [
        (1, False, ["remote", "remote", "remote", "remote"]),
        (3, True, ["local", "local", "local", "remote"]),
        (3, False, ["local", "local", "local", None]),
    ],
)
def test_store_result_never_overwrites_finished_results(
    tmp_path, local_file_count, was_finished, expected
):
    files = [tmp_path / name for name in REMOTE_FILES]
    for file in files[:local_file_count]:
        file.parent.mkdir(parents=True)
        file.write_text("local")
    changed_files = dict.fromkeys(REMOTE_FILES, b"remote")
    store_result(RemoteResult(CellStatus("done"), changed_files, [], was_finished), tmp_path)
    assert [file.read_text() if file.exists() else None for file in files] == expected


def test_cuda_cell_requests_gpu_and_fails_after_node_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_runner, "_NODE_TIMEOUT_S", -1)
    cells = plan_cells(["marl/intersection/mappo"], [0], {}, {"training.device": "cuda"}, tmp_path)
    ray = Mock()
    ray.nodes.return_value = [
        {"Alive": True, "Resources": {"CPU": 8}},
        {"Alive": False, "Resources": {"CPU": 8, "GPU": 1}},
    ]
    ray.wait.return_value = [], []
    ((_, status),) = ray_runner.run_on_ray(ray, cells, None)
    ray.remote()().options.assert_called_once_with(num_cpus=1, num_gpus=1)
    assert status.name == "failed"
    assert "live nodes have 8 CPU(s) and 0 GPU(s)" in status.cause
