"""The action filter extension point."""

import json
from contextlib import closing

import numpy as np
import pytest
import yaml

from opencda_marl.analysis.settings import flatten_settings
from opencda_marl.api.filters import ACTION_FILTERS, ActionFilterEntry
from opencda_marl.config.loader import load_profile_dict
from opencda_marl.envs import TrafficEnv
from opencda_marl.jobs.evaluate import evaluate_run
from opencda_marl.jobs.train import run_profile
from opencda_marl.learners.factory import build_learner
from opencda_marl.rollout.assembly import open_simulation
from opencda_marl.rollout.builder import RolloutBuilder
from sim_bridge.errors import InputError
from sim_bridge.settings import Settings
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from tests.support import SHORT_RUN_OVERRIDES, build_schedule, run_trips, simulate_trips

TRIP = (0.0, "north", "south", 1, 1)


def collect_full_throttle_rollout(profile):
    task, traffic, backend = open_simulation(profile)
    with closing(backend):
        episode = traffic.build_episode(build_schedule(TRIP), Stream.TRAINING, 0)
        bridge, builder = Bridge(task, backend, [episode]), RolloutBuilder(False, 0.9)
        while bridge.episodes:
            observation = bridge.observation
            actions = np.ones(len(observation.ids), np.float32)
            result = bridge.step(actions)
            builder.add_step(observation, actions, 0 * actions, result)
    return builder.pop_rollout(bridge.observation), result.finished_episodes[0]


@pytest.mark.parametrize("controller", ["learning", "full_throttle"])
def test_filter_caps_learning_and_rule_based_vehicles(load_example, controller):
    profile = load_example("speed_cap", {"agents.population": {controller: 1}})
    simulation = open_simulation(profile)
    with closing(simulation.backend):
        trajectory = run_trips(simulation, TRIP).trajectory
    speeds_mps, is_in_junction = trajectory[:, 5], np.abs(trajectory[:, 3]) < 10
    assert speeds_mps[is_in_junction] == pytest.approx(9)
    assert speeds_mps.max() > 13


def test_executed_actions_reproduce_the_trip_without_the_filter(load_example):
    rollout, filtered = collect_full_throttle_rollout(load_example("speed_cap"))
    assert (rollout.actions == 1).all()
    assert rollout.executed_actions.min() == -1
    executed = iter(rollout.executed_actions[:, None])
    replayed = simulate_trips(TRIP, driver=lambda *_: next(executed))
    assert replayed.finished_s == filtered.finished_s
    assert replayed.objective_returns == pytest.approx(filtered.objective_returns, abs=1e-3)


def test_replay_buffer_stores_executed_actions(load_example):
    profile = load_example("speed_cap")
    learner = build_learner(profile)
    learner.learn(collect_full_throttle_rollout(profile)[0], 0.0)
    assert learner.replay_buffer.sample_batch(1000).actions.min() == -1


def test_environment_reports_executed_actions(load_example):
    with closing(TrafficEnv(load_example("speed_cap"))) as env:
        env.reset(seed=0)
        executed = []
        for _ in range(30):
            infos = env.step(dict.fromkeys(env.agents, np.ones(1, np.float32)))[-1]
            executed += [info.get("executed_action", 0) for info in infos.values()]
    assert (min(executed), max(executed)) == (-1, 1)


def test_invalid_filter_setting_is_reported_by_its_key(load_example):
    key = "agents.action_filter_settings.speed_cap.max_speed_mps"
    with pytest.raises(InputError, match=key):
        load_example("speed_cap", {key: -1})


def test_run_stores_filter_settings_and_can_be_evaluated_without_the_filter(load_example, tmp_path):
    run = tmp_path / "run"
    # An untrained policy accelerates, whereas one with a few updates may stand still.
    untrained = {"training.workers": 1, "MARL.pcmasac.learning_rate": 1e-9}
    run_profile(load_example("speed_cap", SHORT_RUN_OVERRIDES | untrained), run)
    stored = yaml.safe_load((run / "profile.yaml").read_text())["agents"]["action_filter_settings"]
    assert stored["speed_cap"] == {"max_speed_mps": 9, "range_m": 30}
    overrides = {"agents.action_filter": "none", "training.workers": 1}
    unfiltered = evaluate_run(run, overrides, trust_plugins=True)
    filtered = json.loads((run / "evaluation/summary.json").read_text())
    assert unfiltered["overall"]["mean_delay_s"] < filtered["overall"]["mean_delay_s"]
    assert any("agents.action_filter was" in change for change in unfiltered["changed_settings"])


def test_settings_of_an_unselected_filter_are_kept_but_do_not_define_the_method(load_example):
    unfiltered = load_example("speed_cap", {"agents.action_filter": "none"})
    filtered = load_profile_dict(unfiltered.to_stored_dict(), {"agents.action_filter": "speed_cap"})
    key = "agents.action_filter_settings.speed_cap.max_speed_mps"
    assert flatten_settings(filtered.to_stored_dict())[key] == 9
    assert key not in flatten_settings(unfiltered.to_stored_dict())


def test_setting_without_a_default_is_required_only_if_its_filter_is_selected(load_example):
    class RequiredSettings(Settings):
        limit_mps: float

    ACTION_FILTERS.register("required", ActionFilterEntry(None, RequiredSettings))
    assert flatten_settings(load_example("speed_cap").to_stored_dict())["seed"] == 0
    overrides = {"agents.action_filter": "required"}
    with pytest.raises(InputError, match=r"agents\.action_filter_settings\.required: is missing"):
        load_example("speed_cap", overrides)
    key = "agents.action_filter_settings.required.limit_mps"
    profile = load_example("speed_cap", overrides | {key: 7})
    assert flatten_settings(profile.to_stored_dict())[key] == 7
