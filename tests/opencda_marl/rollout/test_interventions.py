"""`intervention_rate`, from the bridge to the summaries and files of each task."""

from contextlib import closing

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from opencda_marl.api.filters import ACTION_FILTERS
from opencda_marl.config.loader import load_profile
from opencda_marl.envs import TrafficEnv
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import FIRST_RULE_BASED, LEARNING, SIMULATOR
from tests.limit_components import register_limit_components
from tests.stored_runs import load_json, read_csv_rows
from tests.support import ROOT, load_flagship, open_flagship_simulation, run_bridge, run_trips

LIMIT_FILTER = {"agents.action_filter": "limit"}
SPEED_CAP_PLUGIN = ROOT / "examples/speed_cap_plugin.py"


def test_rate_counts_the_decisions_of_commanded_vehicles(monkeypatch):
    register_limit_components(monkeypatch)
    overrides = LIMIT_FILTER | {
        "agents.action_filter_settings.limit.start_s": 1.9,
        "agents.population": {"learning": 0.4, "sumo": 0.3, "full_throttle": 0.3},
    }
    trips = [(0.0, "north", "south", 1, 1), (0.0, "south", "north", 1, 1)]
    trips.append((0.0, "north", "west", 0, 0))
    with open_flagship_simulation(overrides) as simulation:
        record = run_trips(simulation, *trips, controllers=[LEARNING, FIRST_RULE_BASED, SIMULATOR])
    # The first 5 decisions start before 1.9 s. At each later one, the request exceeds 9 m/s.
    decision_count = int(np.ceil(record.finished_s[0] / 0.4 - 1e-6))
    expected_counts = [decision_count, decision_count - 5]
    assert record.filter_counts.tolist() == [expected_counts, expected_counts, [0, 0]]
    summary = EpisodeSummariser(load_flagship(overrides))([record])
    expected_rate = pytest.approx(1 - 5 / decision_count)
    assert summary["overall"]["intervention_rate"] == expected_rate
    assert summary["overall"]["commanded_decisions"] == 2 * decision_count
    rates = {name: block["intervention_rate"] for name, block in summary["controllers"].items()}
    assert rates == {"learning": expected_rate, "sumo": None, "full_throttle": expected_rate}


def test_counts_do_not_depend_on_other_worlds(monkeypatch):
    register_limit_components(monkeypatch)
    with open_flagship_simulation(LIMIT_FILTER | {"scenario.time.arrivals_s": 10}) as simulation:
        task, traffic, backend = simulation
        episodes = [traffic.generate_episode(Stream.VALIDATION, number) for number in range(3)]
        together = run_bridge(Bridge(task, backend, episodes))
        for episode, record in zip(episodes, together, strict=True):
            (alone,) = run_bridge(Bridge(task, backend, [episode]))
            assert alone.filter_counts.tolist() == record.filter_counts.tolist()


def test_pettingzoo_environment_applies_the_filter_under_the_path_action(monkeypatch):
    register_limit_components(monkeypatch)
    overrides = LIMIT_FILTER | {"scenario.time.arrivals_s": 10, "agents.path_action": "rule_path"}
    with closing(TrafficEnv(load_flagship(overrides))) as env:
        env.reset(seed=0)
        while env.agents:
            env.step(dict.fromkeys(env.agents, np.ones(1, np.float32)))
        assert env.summary["overall"]["intervention_rate"] > 0.9


@pytest.fixture
def speed_cap_overrides(tmp_path):
    """Select a copy of the example filter, and unregister it after the test."""
    plugin_file = tmp_path / SPEED_CAP_PLUGIN.name
    plugin_file.write_bytes(SPEED_CAP_PLUGIN.read_bytes())
    yield {
        "plugins": [str(plugin_file)],
        "agents.action_filter": "speed_cap",
        "training.workers": 1,
        "scenario.time.arrivals_s": 20,
        "evaluation.episodes": 2,
        "evaluation.swap_preferences": False,
    }
    del ACTION_FILTERS["speed_cap"]


def test_pretrained_policy_is_evaluated_under_a_filter(speed_cap_overrides, tmp_path):
    directory = tmp_path / "evaluation"
    overall = evaluate_run(ROOT / "pretrained", speed_cap_overrides, directory)["overall"]
    rows = read_csv_rows(directory / "vehicles.csv")
    decision_count, intervention_count = (
        sum(int(row[column]) for row in rows) for column in ("commanded_decisions", "interventions")
    )
    assert 0 < intervention_count < decision_count == overall["commanded_decisions"]
    assert overall["intervention_rate"] == intervention_count / decision_count
    assert "Intervention, %" in (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("action_filter", ["speed_cap", "none"])
def test_tabular_run_logs_the_rate_only_with_a_filter(speed_cap_overrides, action_filter, tmp_path):
    overrides = speed_cap_overrides | {
        "agents.action_filter": action_filter,
        "agents.action_filter_settings.speed_cap.max_speed_mps": 5,
        "MARL.iql.episodes": 2,
        "training.validations": 1,
        "training.validation_episodes": 1,
    }
    run_directory = tmp_path / "run"
    run_profile(load_profile("tabular/intersection/iql", overrides), run_directory)
    has_filter = action_filter != "none"
    overall = load_json(run_directory / "evaluation/summary.json")["overall"]
    assert (overall["intervention_rate"] > 0) == has_filter
    tags = EventAccumulator(str(run_directory / "tensorboard")).Reload().Tags()["scalars"]
    assert ("Validation/intervention_rate" in tags) == has_filter
    first_row = read_csv_rows(run_directory / "evaluation/vehicles.csv")[0]
    assert ("interventions" in first_row) == has_filter
    report = (run_directory / "report.html").read_text(encoding="utf-8")
    assert ("Intervention" in report) == has_filter
