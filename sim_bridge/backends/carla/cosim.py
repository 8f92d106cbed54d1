"""Co-simulation: CARLA simulates the commanded vehicles, and SUMO the vehicles that it drives.

Each vehicle has a mirror in the other simulator: a copy whose pose is set at every step. Both
simulators need a mirror's pose before they step. SUMO therefore steps first, with mirror poses
extrapolated from CARLA's previous step. CARLA then steps with the exact poses from SUMO.
"""

from contextlib import ExitStack
from typing import Any

import numpy as np

from sim_bridge.arrays import Bools, Floats, Records
from sim_bridge.backends.base import Motion
from sim_bridge.backends.carla.backend import CarlaBackend
from sim_bridge.backends.carla.settings import CarlaSettings
from sim_bridge.backends.sumo.backend import SumoBackend
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import SIMULATOR


class CosimBackend:
    """Steps a `CarlaBackend` and a `SumoBackend` in lockstep, on one world."""

    def __init__(self, roads: RoadMap, gui: bool, settings: CarlaSettings, address: str) -> None:
        self.carla = CarlaBackend(roads, gui, settings, address)
        self.roads = self.carla.roads
        with ExitStack() as cleanup:
            cleanup.callback(self.carla.close)
            self.sumo = SumoBackend(self.roads)
            cleanup.pop_all()

    def get_metadata(self) -> dict[str, Any]:
        return self.sumo.get_metadata() | self.carla.get_metadata()

    def reset(self, world_count: int) -> None:
        self.carla.reset(world_count)
        self.sumo.reset(world_count)

    def add_vehicles(self, vehicles: Records) -> Bools:
        is_accepted = self.carla.add_vehicles(vehicles)
        self.sumo.add_vehicles(vehicles[is_accepted])
        return is_accepted

    def remove_vehicles(self, vehicles: Records) -> None:
        self.carla.remove_vehicles(vehicles)
        self.sumo.remove_vehicles(vehicles)

    def simulate_decision(self, vehicles: Records, target_speeds_mps: Floats) -> Motion:
        actor_rows, motion = self.carla.start_decision(vehicles, target_speeds_mps)
        actors = self.carla.actor_manager.actors
        is_sumo_driven = vehicles["controller"] == SIMULATOR
        commanded_vehicles = vehicles[~is_sumo_driven]
        commanded_rows, mirror_rows = actor_rows[~is_sumo_driven], actor_rows[is_sumo_driven]
        with self.sumo.track_sumo_drivers(vehicles) as tracker:
            for step_index in range(self.roads.dynamics.steps_per_decision):
                poses, distances_m = self._predict_poses(actors[commanded_rows])
                self.sumo.set_next_poses(commanded_vehicles, poses, distances_m)
                tracker.simulate_step()
                actors["pose"][mirror_rows] = tracker.get_latest_poses()
                self.carla.simulate_step(actor_rows, motion, step_index)
            tracker.fill_motion(motion)
        # A SUMO driver that changes lane is far from its initial path, but still on the road.
        motion.off_road[:, is_sumo_driven] = False
        return self.carla.contact_tracker.attach_contacts(vehicles, motion)

    def pop_event_counts(self) -> dict[str, int]:
        return self.carla.pop_event_counts()

    def pop_late_collisions(self) -> dict[int, int]:
        return self.carla.pop_late_collisions()

    def close(self) -> None:
        self.carla.close()
        self.sumo.close()

    def _predict_poses(self, actors: Records) -> tuple[Floats, Floats]:
        """Return (n, 3) poses and (n,) distances one step ahead, at constant speed and yaw rate."""
        step_distances_m = actors["speed_mps"] * self.roads.dynamics.step_s
        poses = actors["pose"].copy()
        poses[:, 2] += actors["heading_change_rad"]
        poses[:, 0] += step_distances_m * np.cos(poses[:, 2])
        poses[:, 1] += step_distances_m * np.sin(poses[:, 2])
        return poses, actors["distance_m"] + step_distances_m
