"""Successes and timeouts on SUMO, with their returns."""

import numpy as np
import pytest

from opencda_marl.rollout.assembly import build_traffic
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status
from tests.standard_junction import SOUTHBOUND, make_braking_driver
from tests.support import load_flagship, run_bridge, simulate_trips

SUCCESS, COLLISION, TIMEOUT = Status.SUCCESS, Status.COLLISION, Status.TIMEOUT


def test_single_vehicle_at_full_throttle_succeeds_without_delay():
    record = simulate_trips((2.0, *SOUTHBOUND))
    # The trip is 195.1 m: 17.9 m in 1.5 s of acceleration, and 177.2 m at 13.89 m/s in 12.76 s.
    assert record.finished_s == pytest.approx([2.0 + 14.3])
    assert record.outcome.tolist() == [SUCCESS]
    assert record.delay_s.tolist() == [0.0]
    expected_returns = [300, 0, -16 * 14.3, 0.08 * 195.1]
    assert record.component_returns[0] == pytest.approx(expected_returns)
    assert record.objective_returns[0] == pytest.approx([sum(expected_returns), 0])


def test_stationary_vehicle_blocks_its_entry_lane_until_its_timeout():
    record = simulate_trips(
        (0.0, *SOUTHBOUND),
        (4.0, *SOUTHBOUND),
        (4.0, "north", "south", 0, 0),
        driver=make_braking_driver(start_s=0),
        # The timeout exceeds the 300 s after which SUMO teleports a stationary vehicle by default.
        overrides={"scenario.vehicle.entry_speed_mps": 0, "scenario.time.timeout_s": 400},
    )
    assert record.outcome.tolist() == [TIMEOUT, TIMEOUT, SUCCESS]
    assert record.finished_s[:2].tolist() == [400, 404]
    assert record.entered_s.tolist() == [0, 400, 4]
    assert record.component_returns[0].tolist() == pytest.approx([0, 0, -16 * 400, 0])


def test_vehicle_that_never_enters_times_out_with_the_step_penalty():
    record = simulate_trips(
        (0.0, *SOUTHBOUND),
        (0.0, *SOUTHBOUND),
        driver=make_braking_driver(start_s=0),
        overrides={"scenario.vehicle.entry_speed_mps": 0},
    )
    assert record.outcome.tolist() == [TIMEOUT, TIMEOUT]
    assert np.isnan(record.entered_s[1])
    assert record.component_returns[1].tolist() == pytest.approx([0, 0, -16 * 60, 0])
    assert record.delay_s[1] == pytest.approx(60 - record.free_flow_s[1])


@pytest.mark.parametrize("seed", range(3))
def test_every_scheduled_vehicle_has_exactly_one_outcome(task, backend, seed):
    profile = load_flagship({"seed": seed})
    traffic = build_traffic(profile, task.roads)
    episodes = [traffic.generate_episode(Stream.TRAINING, number) for number in range(2)]
    rng = np.random.default_rng(seed)

    def sample_actions(observation, time_s):
        return rng.uniform(-0.6, 1, len(observation.ids))

    records = run_bridge(Bridge(task, backend, episodes), sample_actions)
    overall = EpisodeSummariser(profile)(records)["overall"]
    rates = [overall[f"{outcome}_rate"] for outcome in ("success", "collision", "timeout")]
    assert overall["vehicles"] == sum(len(episode.schedule) for episode in episodes)
    assert min(rates) > 0
    assert sum(rates) == pytest.approx(1)


def test_outcomes_are_independent_of_other_worlds(task, backend):
    traffic = build_traffic(load_flagship(), task.roads)

    def run_episodes(numbers):
        episodes = [traffic.generate_episode(Stream.TRAINING, number) for number in numbers]
        return run_bridge(Bridge(task, backend, episodes))

    single, batched = run_episodes([7])[-1], run_episodes([3, 7, 7])[-1]
    assert COLLISION in single.outcome
    assert single.outcome.tolist() == batched.outcome.tolist()
    assert single.finished_s.tolist() == batched.finished_s.tolist()
