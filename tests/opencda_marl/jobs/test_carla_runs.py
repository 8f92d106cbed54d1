"""Training and evaluation runs on the `carla` and `cosim` backends, against the stand-in."""

import json
import signal
import socket
import subprocess
import time
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file

from opencda_marl import cli
from opencda_marl.config.loader import load_profile
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from tests.carla_stand_in.process import StandInProcess
from tests.support import (
    FLAGSHIP,
    SHORT_RUN_OVERRIDES,
    build_command,
    get_carla_overrides,
    load_flagship,
    run_script,
)

pytest.importorskip("carla")

FINE_TUNING_PROFILE = "pcma/intersection/pcmasac_carla_finetune"
SHORT_CARLA_RUN = {
    "scenario.time.arrivals_s": 10,
    "training.validation_episodes": 1,
    "evaluation.episodes": 1,
    "MARL.pcmasac.rollout_decisions": 1000,
}


@pytest.fixture
def unreachable_address():
    """A loopback port that is bound but not listening, so no other process can answer on it."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def load_json(file):
    return json.loads(file.read_text())


def load_policy_weights(checkpoint_directory):
    tensor_file = checkpoint_directory / load_json(checkpoint_directory / "state.json")["tensors"]
    tensors = load_file(tensor_file)
    return {key: value for key, value in tensors.items() if key.startswith("model/policy")}


def start_run(run_directory, address, backend_name, overrides):
    """Start `scripts/run.py` on the flagship in a subprocess, with its output captured."""
    arguments = ["--profile", FLAGSHIP, "--out", run_directory]
    arguments += ["--backend", backend_name, "--carla", address]
    command = build_command("run.py", *arguments, settings=overrides)
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition, process):
    """Poll until `condition()` is true, and fail if `process` exits first."""
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)


@pytest.mark.parametrize("backend_name", ["carla", "cosim"])
def test_interrupted_run_cleans_up_resumes_and_evaluates(stand_in, backend_name, tmp_path):
    overrides = SHORT_CARLA_RUN | {
        "training.decisions": 20_000,
        "training.validations": 2,
        "scenario.demand_vph": 9000,
        "scenario.time.arrivals_s": 30,
    }
    if backend_name == "cosim":
        overrides["agents.population"] = "{learning: 0.5, sumo: 0.5}"
    with start_run(tmp_path, stand_in.address, backend_name, overrides) as process:
        wait_until(lambda: stand_in.get_state()["spawned"] > 200, process)
        early_weights = load_policy_weights(tmp_path / "checkpoints/last")
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    assert process.returncode == 130
    assert f"--carla {stand_in.address}" in stderr
    stand_in.assert_cleaned_up()

    result = run_script("run.py", "--resume", "--out", tmp_path, "--carla", stand_in.address)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"Backend: {backend_name}")
    final_weights = load_policy_weights(tmp_path / "checkpoints/last")
    is_changed = [not torch.equal(early_weights[key], final_weights[key]) for key in early_weights]
    assert sum(is_changed) > len(is_changed) / 2
    manifest = load_json(tmp_path / "run.json")
    assert 0 < manifest["resumes"][0]["decisions"] < 20_000 <= manifest["decisions"]
    summary = load_json(tmp_path / "evaluation/summary.json")
    assert summary["backend"] == backend_name
    assert summary["simulator"]["length_m"] == 4.9
    assert len(summary["controllers"]) == (2 if backend_name == "cosim" else 1)
    assert stand_in.address not in (tmp_path / "profile.yaml").read_text()
    stand_in.assert_cleaned_up()


def test_fine_tuning_uses_both_servers_and_evaluates_before_and_after(stand_in, tmp_path):
    sumo_directory, tuned_directory = tmp_path / "sumo", tmp_path / "tuned"
    run_profile(load_flagship(SHORT_RUN_OVERRIDES | {"training.workers": 1}), sumo_directory)
    overrides = SHORT_CARLA_RUN | {
        "training.init_from": str(sumo_directory),
        "training.decisions": 1500,
        "training.validations": 1,
        "evaluation.episodes": 2,
    }
    with closing(StandInProcess()) as second_stand_in:
        overrides |= get_carla_overrides(f"{stand_in.address},{second_stand_in.address}")
        run_profile(load_profile(FINE_TUNING_PROFILE, overrides), tuned_directory)
        for server in (stand_in, second_stand_in):
            assert server.get_state()["spawned"] > 30
            server.assert_cleaned_up()

    evaluation_overrides = {"scenario.time.arrivals_s": 10, "evaluation.episodes": 2}
    evaluation_overrides |= get_carla_overrides(stand_in.address)
    expected_summary = evaluate_run(sumo_directory, evaluation_overrides)
    summary_before = load_json(tuned_directory / "evaluation_before/summary.json")
    assert summary_before["checkpoint_decisions"] == 0
    assert summary_before["overall"] == expected_summary["overall"]
    assert load_json(tuned_directory / "evaluation/summary.json")["episodes"] == 2


def test_permanent_server_failure_ends_run_with_usable_checkpoint(stand_in, tmp_path):
    overrides = {"carla.timeout_s": 1, "carla.reconnect_s": 1, "training.decisions": 3000}
    with start_run(tmp_path, stand_in.address, "carla", SHORT_CARLA_RUN | overrides) as process:
        wait_until((tmp_path / "checkpoints/best/state.json").exists, process)
        stand_in.set_faults(exit_after_ticks=50)
        _, stderr = process.communicate()
    assert process.returncode == 1
    assert "did not recover within carla.reconnect_s" in stderr
    assert "Traceback" not in stderr
    assert evaluate_run(tmp_path, {"backend": "sumo"}, checkpoint="last")["checkpoint_decisions"]


def test_worker_cleans_up_server_after_main_process_is_killed(stand_in, tmp_path):
    with start_run(tmp_path, stand_in.address, "carla", {}) as process:
        wait_until(lambda: stand_in.get_state()["spawned"] > 20, process)
        process.kill()
        process.communicate()  # Returns when the worker, which inherited the pipes, has exited.
    stand_in.assert_cleaned_up()


def test_unreachable_server_prints_one_error_and_creates_no_run(unreachable_address, tmp_path):
    run_directory = tmp_path / "run"
    with start_run(run_directory, unreachable_address, "carla", {"carla.timeout_s": 1}) as process:
        _, stderr = process.communicate()
    assert process.returncode == 1
    (error_line,) = stderr.splitlines()
    assert error_line.startswith(f"error: no CARLA server responds at {unreachable_address}")
    assert not run_directory.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--backend carla", "needs a server: add --carla HOST:PORT"),
        ("--carla {address}", "add --backend carla"),
        ("--backend carla --carla 127.0.0.1", "is not HOST:PORT"),
        ("--backend carla --carla {address} --carla {address}", "named twice"),
        ("--backend carla --carla {address} --set training.workers=2", "must be 1"),
        ("--backend carla --set agents.population.sumo=1", "use --backend cosim"),
        ("--backend cosim --set carla.step_s=0.03", "divide a decision"),
    ],
)
def test_invalid_options_are_rejected_before_connecting(
    options, message, unreachable_address, tmp_path, capsys
):
    arguments = options.format(address=unreachable_address).split()
    assert cli.main(["run", "--profile", FLAGSHIP, "--out", str(tmp_path), *arguments]) == 2
    assert message in capsys.readouterr().err
