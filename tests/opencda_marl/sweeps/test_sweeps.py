"""End-to-end sweeps on this machine: shards, failures, signals and CARLA stand-in servers."""

import json
import signal
import subprocess
import time
from contextlib import closing

from tests.carla_stand_in.process import StandInProcess
from tests.opencda_marl.sweeps.support import PURSUIT_PROFILE, SMALL_SETTINGS, read_result_rows
from tests.support import build_command, run_script

VANILLA = "baselines/intersection/vanilla"
ONE_EPISODE_SETTINGS = {"evaluation.episodes": 1, "evaluation.report": False}
FAULTY_DRIVERS_PLUGIN = """\
import os, time
from opencda_marl.api.drivers import DRIVERS
from sim_bridge.drivers.vanilla import Vanilla

class SlowDriver(Vanilla):
    def target_speeds(self, *arguments):
        time.sleep(float(os.environ["DRIVER_SLEEP_S"]))
        return super().target_speeds(*arguments)

DRIVERS.register("slow", SlowDriver)
DRIVERS.register("broken", "missing_module:Driver")
"""


def test_shards_share_directory_and_later_sweep_skips_finished_cells(tmp_path):
    def run_sweep_script(*extra_arguments):
        return run_script("sweep.py", *arguments, *extra_arguments, settings=SMALL_SETTINGS).stdout

    arguments = "--profiles", PURSUIT_PROFILE, "--out", tmp_path, "--vary", "MARL.iql.alpha=0.1,0.5"
    shards = [
        subprocess.Popen(build_command("sweep.py", *arguments, shard, settings=SMALL_SETTINGS))
        for shard in ("--shard=1/2", "--shard=2/2")
    ]
    assert [shard.wait() for shard in shards] == [0, 0]
    rows = read_result_rows(tmp_path)
    statuses = [(row["MARL.iql.alpha"], row["status"]) for row in rows]
    assert statuses == [("0.1", "done"), ("0.5", "done")]
    assert "minus tabular/pursuit/iql MARL.iql.alpha=0.1" in (tmp_path / "table.md").read_text()

    dry_run_lines = run_sweep_script("--seeds", 0, 1, "--dry-run").splitlines()
    assert [line.split()[0] for line in dry_run_lines] == ["done", "pending"] * 2
    assert "of which 2 are finished" in run_sweep_script()
    assert read_result_rows(tmp_path) == rows


def test_failed_and_timed_out_cells_are_reported_and_retried(tmp_path, monkeypatch):
    plugin = tmp_path / "faulty_drivers.py"
    plugin.write_text(FAULTY_DRIVERS_PLUGIN)
    sweep_directory = tmp_path / "sweep"
    arguments = ["--profiles", VANILLA, "--out", sweep_directory, "--jobs=2"]
    arguments += ["--vary", "agents.population={broken: 1},{slow: 1}"]
    settings = ONE_EPISODE_SETTINGS | {"plugins": plugin}

    monkeypatch.setenv("DRIVER_SLEEP_S", "1")
    assert run_script("sweep.py", *arguments, "--cell-timeout=2", settings=settings).returncode == 1
    _, slow_row = read_result_rows(sweep_directory)
    assert (slow_row["status"], slow_row["cause"]) == ("overdue", "exceeded --cell-timeout of 2 s")

    monkeypatch.setenv("DRIVER_SLEEP_S", "0")
    process = run_script("sweep.py", *arguments, settings=settings)
    assert process.returncode == 1
    assert "1 cell(s) did not finish" in process.stderr
    broken_row, slow_row = read_result_rows(sweep_directory)
    assert (slow_row["status"], slow_row["cause"]) == ("done", "")
    assert broken_row["status"] == "failed"
    assert "cannot load 'missing_module:Driver'" in broken_row["cause"]


def test_sweep_resumes_cell_after_sigterm(tmp_path):
    arguments = "--profiles", PURSUIT_PROFILE, "--out", tmp_path
    command = build_command("sweep.py", *arguments, settings={"MARL.iql.episodes": 15000})
    with subprocess.Popen(command) as sweep:
        while not list(tmp_path.glob("cells/*/checkpoints/best/state.json")):
            assert sweep.poll() is None
            time.sleep(0.02)
        sweep.send_signal(signal.SIGTERM)
    assert sweep.returncode == 128 + signal.SIGTERM
    assert read_result_rows(tmp_path)[0]["status"] == "started"

    subprocess.run(command, check=True)
    (row,) = read_result_rows(tmp_path)
    (resume,) = json.loads((tmp_path / row["folder"] / "run.json").read_text())["resumes"]
    assert resume["decisions"] > 0


def test_each_carla_server_runs_one_cell_at_a_time(stand_in, tmp_path):
    arguments = "--profiles", VANILLA, "--seeds", 0, 1, "--out", tmp_path, "--backend=carla"
    settings = ONE_EPISODE_SETTINGS | {"scenario.time.arrivals_s": 10}
    with closing(StandInProcess()) as second_stand_in:
        servers_option = f"--carla={stand_in.address},{second_stand_in.address}"
        process = run_script("sweep.py", *arguments, servers_option, settings=settings)
        assert process.returncode == 0, process.stderr
        spawn_counts = {server.get_state()["spawned"] for server in (stand_in, second_stand_in)}
    assert spawn_counts == {1 + 2 * int(row["vehicles"]) for row in read_result_rows(tmp_path)}
