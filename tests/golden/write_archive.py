"""Writes a golden archive of a release: a small sample of each kind of stored result.

Run it once per format version, with the release's clean checkout first on `PYTHONPATH`:

    PYTHONPATH=CHECKOUT python tests/golden/write_archive.py CHECKOUT version_N.tar.xz

An archive named `version_N_learners.tar.xz` gets an interrupted run of each checkpoint layout.
"""

import json
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

FLAGSHIP = "pcma/intersection/pcmasac_directpref_vector"
PCMAPPO = "pcma/intersection/pcmappo_directpref_vector"
RESERVATION = "baselines/intersection/reservation"
SMALL_RUN_OVERRIDES = {
    "training.decisions": 6000,
    "training.workers": 1,
    "training.worlds": 4,
    "training.validations": 2,
    "training.validation_episodes": 2,
    "evaluation.episodes": 2,
    "evaluation.report": False,
    "scenario.time.arrivals_s": 15,
}
SMALL_SAC_OVERRIDES = {
    "MARL.pcmasac.hidden_dim": 8,
    "MARL.pcmasac.replay_capacity": 2048,
    "MARL.pcmasac.rollout_decisions": 512,
}
TEAM_MEAN = {"MARL.reward_aggregation": "team_mean"}
LEARN_PATH = {"agents.path_action": "learn_path"}
NO_INJECTION = {"MARL.preference.injection": "none"}
# The algorithm and further settings, by run name.
LEARNER_RUNS = {
    "mappo": ("mappo", {}),
    "masac": ("masac", {}),
    "matd3": ("matd3", {}),
    "dqn": ("dqn", {}),
    "team_dqn": ("dqn", TEAM_MEAN),
    "team_sac_paths": ("masac", TEAM_MEAN | LEARN_PATH | NO_INJECTION),
    "team_ppo_paths": ("mappo", TEAM_MEAN | LEARN_PATH | NO_INJECTION),
}
ROUTE_FILE_TEMPLATE = """<routes>
    <vType id="van" length="6.5" width="2.1"/>
    <flow id="a" from="{0}" to="{1}" begin="0" end="300" period="6"/>
    <flow id="b" from="{2}" to="{3}" begin="1" end="300" period="10" type="van"/>
</routes>
"""


def build_command(*arguments, settings):
    overrides = [f"--set={key}={value}" for key, value in settings.items()]
    return [sys.executable, "-m", "opencda_marl", *arguments, *overrides]


def write_results(checkout, directory):
    def run_command(*arguments, settings):
        subprocess.run(build_command(*arguments, settings=settings), cwd=directory, check=True)

    def train_profile(name, profile, settings):
        run_command(
            "run", f"--profile={profile}", f"--out={name}", settings=SMALL_RUN_OVERRIDES | settings
        )

    train_profile("sac", FLAGSHIP, SMALL_SAC_OVERRIDES | {"evaluation.report": True})
    run_command("evaluate", "sac", settings={"scenario.demand_vph": 1800})
    train_profile("ppo_paths", "momarl/intersection/learn_path_pcmappo", {})
    train_profile("tabular", "tabular/intersection/mixed", {"MARL.mixed.episodes": 20})

    for name in ("comfort.yaml", "comfort_plugin.py"):
        shutil.copy(checkout / "examples" / name, directory)
    train_profile("plugin", "comfort.yaml", {})

    short_episodes = {"scenario.time.arrivals_s": 15}
    record_options = ("--out=recording.csv", "--episodes=2")
    run_command("record", f"--profile={FLAGSHIP}", *record_options, settings=short_episodes)

    edges = ("in0", "out2", "in1", "out3")
    (directory / "demand.rou.xml").write_text(ROUTE_FILE_TEMPLATE.format(*edges))
    route_demand = {"scenario.routes": "demand.rou.xml"}
    train_profile("route_file", "marl/intersection/mappo", route_demand)

    run_command(
        *("sweep", "--out=sweep", "--seeds", "0", "1", "--jobs=2"),
        *("--profiles", "marl/intersection/mappo", RESERVATION),
        "--evaluate-at=scenario.demand_vph=1800",
        settings=SMALL_RUN_OVERRIDES | {"evaluation.swap_preferences": False},
    )
    write_interrupted_run(directory, "interrupted", FLAGSHIP, SMALL_SAC_OVERRIDES)


def write_learner_results(directory):
    for name, (algorithm, settings) in LEARNER_RUNS.items():
        sizes = {"hidden_dim": 8, "lstm_hidden_dim": 4, "rollout_decisions": 512}
        if algorithm != "mappo":
            sizes["replay_capacity"] = 1000
        sizes = {f"MARL.{algorithm}.{key}": value for key, value in sizes.items()}
        write_interrupted_run(directory, name, f"marl/intersection/{algorithm}", sizes | settings)
    command = build_command(
        *("sweep", "--out=sweep", "--seeds", "0", "--jobs=1", "--profiles", PCMAPPO),
        "--vary=MARL.pcmappo.team_advantage_weight=0.05,1",
        settings=SMALL_RUN_OVERRIDES | {"evaluation.swap_preferences": False},
    )
    subprocess.run(command, cwd=directory, check=True)


def write_interrupted_run(directory, name, profile, settings):
    """Start a run, and send it SIGTERM after its first validation."""
    budget = {"training.decisions": 30_000, "training.validations": 3}
    settings = SMALL_RUN_OVERRIDES | settings | budget
    command = build_command("run", f"--profile={profile}", f"--out={name}", settings=settings)
    manifest_file = directory / name / "run.json"
    with subprocess.Popen(command, cwd=directory) as process:
        # The run replaces its manifest atomically, so each read returns a complete file.
        while not (manifest_file.exists() and json.loads(manifest_file.read_text())["decisions"]):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM


if __name__ == "__main__":
    checkout_argument, archive_argument = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="study-") as temporary_directory:
        if archive_argument.endswith("_learners.tar.xz"):
            write_learner_results(Path(temporary_directory))
        else:
            write_results(Path(checkout_argument), Path(temporary_directory))
        with tarfile.open(archive_argument, "x:xz") as archive:
            for entry in sorted(Path(temporary_directory).iterdir()):
                archive.add(entry, entry.name)
