"""Encodes the vehicles of one world as the global state of a PettingZoo environment."""

import numpy as np
from gymnasium import spaces

from sim_bridge.arrays import Floats, Records
from sim_bridge.roads.paths import compute_junction_centre
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.vehicles import LEARNING, Status

# The columns of one vehicle's row. Its preference follows them.
_VEHICLE_COLUMNS = (
    "present",
    "on_road",
    "learning",
    "x",
    "y",
    "heading_cos",
    "heading_sin",
    "speed",
    "acceleration",
    "distance_to_junction",
    "goal_x",
    "goal_y",
    "length",
    "width",
    "time_to_timeout",
)
# Divisors that scale the columns to about 1.
_POSITION_SCALE_M = 100.0
_SIZE_SCALE_M = 10.0
_SPEED_SCALE_MPS = 10.0
_ACCELERATION_SCALE_MPS2 = 10.0
_TIME_SCALE_S = 60.0


def build_state_space(row_count: int, columns: tuple[str, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (row_count * len(columns),), np.float32)


class StateEncoder:
    """Positions are relative to the centre of the vehicle's junction.

    Attributes:
        columns: The name of each column of a row.
    """

    def __init__(self, roads: RoadMap, objective_names: list[str]) -> None:
        self.columns = (*_VEHICLE_COLUMNS, *(f"preference_{name}" for name in objective_names))
        self._roads = roads
        layout_centres_m = np.array(
            [compute_junction_centre(layout.paths) for layout in roads.layouts]
        )
        # (paths, 2) each.
        self._centres_m = layout_centres_m[[block.layout_index for block in roads.block_by_path]]
        self._goals_m = np.array([path.knots[-1, 1:] for path in roads.paths]) - self._centres_m

    def encode_vehicles(self, vehicles: Records, preferences: Floats, clock_step: int) -> Floats:
        """Return the (n, len(columns)) rows of `vehicles`, which wait to enter or drive."""
        roads, paths = self._roads, vehicles["path"]
        is_on_road = vehicles["status"] == Status.DRIVING
        # A waiting vehicle has no pose yet, and is encoded as stationary at the entry of its path.
        poses = np.where(
            is_on_road[:, None],
            np.column_stack([vehicles[field] for field in ("x", "y", "heading_rad")]),
            roads.compute_poses(vehicles, roads.entry_m[paths][None])[0],
        )
        distances_m = np.where(is_on_road, vehicles["distance_m"], roads.entry_m[paths])
        columns = [  # In the order of `self.columns`.
            np.ones(len(vehicles)),
            is_on_road,
            vehicles["controller"] == LEARNING,
            (poses[:, :2] - self._centres_m[paths]) / _POSITION_SCALE_M,
            np.cos(poses[:, 2]),
            np.sin(poses[:, 2]),
            is_on_road * vehicles["speed_mps"] / _SPEED_SCALE_MPS,
            is_on_road * vehicles["accel_mps2"] / _ACCELERATION_SCALE_MPS2,
            (roads.tables.junction_start_m[paths] - distances_m) / _POSITION_SCALE_M,
            self._goals_m[paths] / _POSITION_SCALE_M,
            vehicles["length_m"] / _SIZE_SCALE_M,
            vehicles["width_m"] / _SIZE_SCALE_M,
            (vehicles["deadline_step"] - clock_step) * roads.dynamics.step_s / _TIME_SCALE_S,
            preferences,
        ]
        return np.column_stack(columns).astype(np.float32)
