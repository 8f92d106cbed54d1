from contextlib import closing

import numpy as np
import pytest
from scipy import stats

from opencda_marl.api.drivers import DRIVERS, DriverEntry
from opencda_marl.rollout.assembly import build_task, open_simulation
from opencda_marl.runs.trained_settings import compare_settings
from sim_bridge.component import Clock
from sim_bridge.drivers.full_throttle import FullThrottle
from sim_bridge.drivers.random_actions import RandomActions
from sim_bridge.errors import InputError
from sim_bridge.settings import Settings
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.simulation.commands import SpeedCommands, convert_speeds_to_actions
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import FIRST_RULE_BASED
from tests.limit_components import LimitDriver, LimitSettings, register_limit_components
from tests.standard_junction import SOUTHBOUND
from tests.support import (
    load_flagship,
    make_vehicles,
    open_flagship_simulation,
    run_bridge,
    simulate_trips,
)


def test_driver_receives_its_settings_and_the_clock(monkeypatch):
    register_limit_components(monkeypatch)
    overrides = {
        "agents.population": {"limit": 1},
        "agents.driver_settings.limit": {"speed_mps": 7, "start_s": 2},
    }
    trajectory = simulate_trips((0.0, *SOUTHBOUND), overrides=overrides).trajectory
    times_s, speeds_mps = trajectory[:, 0], trajectory[:, 5]
    assert speeds_mps[times_s <= 2][-1] > 13
    assert speeds_mps[times_s > 4] == pytest.approx(7)


def test_plain_driver_with_settings_is_rejected(monkeypatch):
    monkeypatch.setitem(DRIVERS, "plain", DriverEntry(FullThrottle, LimitSettings))
    with pytest.raises(InputError, match="'plain' has settings, so it must subclass Stateful"):
        build_task(load_flagship({"agents.population": {"plain": 1}}))


def test_setting_without_a_default_is_required_only_if_its_driver_has_a_share(monkeypatch):
    class RequiredSettings(Settings):
        speed_mps: float

    monkeypatch.setitem(DRIVERS, "required", DriverEntry(LimitDriver, RequiredSettings))
    load_flagship({"agents.population": {"learning": 1, "required": 0}})
    with pytest.raises(InputError, match=r"agents\.driver_settings\.required: is missing"):
        load_flagship({"agents.population": {"learning": 0.5, "required": 0.5}})


@pytest.mark.parametrize(
    ("key", "selection"),
    [
        ("agents.driver_settings.limit.speed_mps", {"agents.population": {"limit": 1}}),
        ("agents.action_filter_settings.limit.speed_mps", {"agents.action_filter": "limit"}),
    ],
)
def test_block_counts_as_changed_only_if_it_is_selected(monkeypatch, key, selection):
    register_limit_components(monkeypatch)
    assert compare_settings(load_flagship(), load_flagship({key: 5})) == []
    selected, changed = load_flagship(selection), load_flagship(selection | {key: 5})
    assert compare_settings(selected, changed) == [(key, 9, 5)]
    assert (key, 5, 9) in compare_settings(changed, load_flagship())


def test_random_actions_are_uniform(roads):
    vehicles = make_vehicles(*[(0, 5.0, 8.0)] * 2000)
    driver = RandomActions(roads, Clock(0.1, 1), None)
    driver.reset(0, np.random.default_rng(0))
    speeds_mps = driver.target_speeds(vehicles, np.ones(len(vehicles), bool))
    # One decision of 0.4 s reaches 8 - 4.5 * 0.4 = 6.2 m/s to 8 + 2.6 * 0.4 = 9.04 m/s.
    assert stats.kstest(speeds_mps, stats.uniform(6.2, 2.84).cdf).pvalue > 0.01
    actions = convert_speeds_to_actions(vehicles, speeds_mps, roads)
    assert (actions.min(), actions.max()) == pytest.approx((-1, 1), abs=0.01)


def test_each_driver_has_its_own_random_stream(monkeypatch):
    monkeypatch.setitem(DRIVERS, "twin", DRIVERS["random"])
    overrides = {"agents.population": {"random": 0.5, "twin": 0.5}}
    with open_flagship_simulation(overrides) as (task, traffic, _):
        commands = SpeedCommands(task, Clock(0.1, 1))
        commands.start_episode(0, traffic.generate_episode(Stream.VALIDATION, 0))
    vehicles = make_vehicles((0, 5.0, 8.0), (0, 5.0, 8.0))
    vehicles["controller"] = FIRST_RULE_BASED, FIRST_RULE_BASED + 1
    speeds_mps = commands.compute_commands(vehicles, np.zeros(0)).target_speeds_mps
    assert speeds_mps[0] != speeds_mps[1]


def test_random_episode_does_not_depend_on_its_world_or_predecessor():
    overrides = {"agents.population": {"random": 1}, "scenario.time.arrivals_s": 15}
    task, traffic, backend = open_simulation(load_flagship(overrides))
    with closing(backend):
        first, second = (traffic.generate_episode(Stream.VALIDATION, n) for n in range(2))
        parallel = run_bridge(Bridge(task, backend, [first, second]))[1]
        remaining = iter([second, None])
        (sequential,) = run_bridge(Bridge(task, backend, [first], None, lambda _: next(remaining)))
    assert sequential.finished_s.tolist() == parallel.finished_s.tolist()
    assert np.nanmax(parallel.delay_s) > 1
