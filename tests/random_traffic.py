"""Seeded random scenarios, vehicle types and policies, for property tests."""

import numpy as np

from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic import scenario
from sim_bridge.traffic.schedule import Stream
from tests.support import open_flagship_simulation, run_bridge


def sample_scenario(seed):
    """Return the block `scenario`, with a random layout, vehicle type, timing and demand."""
    rng = np.random.default_rng(seed)

    def sample_uniform(low, high):
        return round(float(rng.uniform(low, high)), 2)

    arm_count, is_roundabout = int(rng.integers(3, 6)), rng.random() < 0.25
    lane_count = 1 if is_roundabout else int(rng.integers(1, 4))
    bearings_deg = np.arange(arm_count) * 360 / arm_count + rng.uniform(0, 25, arm_count)
    lane_width_m = sample_uniform(2.8, 3.8)
    junction_size_m = round(2 * lane_count * lane_width_m + sample_uniform(4, 14), 2)
    radius_m = sample_uniform(20, 30) if is_roundabout else None
    step_s = float(rng.choice([0.05, 0.1, 0.2]))
    return {
        "roads": {
            "arm_bearings_deg": bearings_deg.round().tolist(),
            "arm_length_m": (radius_m or 0) + junction_size_m + sample_uniform(15, 70),
            "lanes": lane_count,
            "lane_width_m": lane_width_m,
            "junction_size_m": junction_size_m,
            "speed_limit_mps": sample_uniform(6, 25),
            "roundabout_radius_m": radius_m,
        },
        "vehicle": {
            "length_m": sample_uniform(2, 6) if rng.random() < 0.7 else sample_uniform(6, 16),
            "width_m": sample_uniform(1, 2.6),
            "accel_mps2": sample_uniform(0.8, 5),
            "decel_mps2": sample_uniform(1.5, 9),
            "lateral_accel_mps2": sample_uniform(2, 8),
            "entry_speed_mps": sample_uniform(0, 25),
            "entry_gap_m": sample_uniform(0.1, 4),
        },
        "time": {
            "step_s": step_s,
            "decision_s": round(step_s * int(rng.integers(1, 11)), 2),
            "arrivals_s": 25,
        },
        "demand_vph": arm_count * lane_count * sample_uniform(400, 1200),
    }


def sample_vehicle_types(count):
    """Return types from a moped to a truck with a trailer. Width is not monotonic in length."""
    rng = np.random.default_rng(0)
    lengths_m = np.array([2.1, 16.5, *rng.uniform(2.1, 16.5, count - 2)])
    widths_m = np.minimum(0.4 + 0.2 * lengths_m + rng.uniform(0, 0.6, count), 2.55)
    accels_and_decels = rng.uniform([1.1, 4.0], [3.0, 6.0], (count, 2))
    rows = np.column_stack([lengths_m, widths_m, accels_and_decels]).tolist()
    return [VehicleType(*row) for row in rows]


def add_vehicle_types(monkeypatch, vehicle_types):
    """Append `vehicle_types` to those of every demand that is loaded from now on."""
    load_demand = scenario.load_demand

    def load_extended_demand(*arguments):
        demand = load_demand(*arguments)
        demand.vehicle_types = [*demand.vehicle_types, *vehicle_types]
        return demand

    monkeypatch.setattr(scenario, "load_demand", load_extended_demand)


class ErraticPolicy:
    """Each vehicle switches at random between full throttle, full braking and uniform actions.

    Independent uniform actions would slow all traffic to a crawl before it reaches the junction.
    """

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)
        self._modes = np.zeros(100_000, dtype=np.int64)  # By vehicle id, modulo the length.

    def __call__(self, observation, time_s):
        ids = observation.ids % len(self._modes)
        switching_ids = ids[self._rng.random(len(ids)) < 0.3]
        self._modes[switching_ids] = self._rng.choice(3, len(switching_ids), p=[0.7, 0.15, 0.15])
        return np.choose(self._modes[ids], [1.0, -1.0, self._rng.uniform(-1, 1, len(ids))])


def simulate_outcomes(overrides, policy, episode_count=2, wrap_backend=None):
    """Return the outcome of each vehicle in the first validation episodes."""
    with open_flagship_simulation(overrides) as (task, traffic, backend):
        episodes = [traffic.generate_episode(Stream.VALIDATION, n) for n in range(episode_count)]
        backend = wrap_backend(backend) if wrap_backend else backend
        records = run_bridge(Bridge(task, backend, episodes), policy)
    return np.concatenate([record.outcome for record in records])
