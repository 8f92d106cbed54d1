"""`RoadMap`: the precomputed geometry, conflict zones and trip times of a scenario.

A path index identifies a layout, a lane-level path through it, and a vehicle type. Arrays over path
indices therefore cover mixed vehicle types and scenario mixes, and no kernel has to handle either.
Unless its docstring gives another shape, each array has one element for each path index.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.dynamics import geometry
from sim_bridge.dynamics.kinematics import (
    Dynamics,
    compute_full_throttle_speeds,
    compute_safe_speed,
    compute_speed_ranges,
    integrate_decision,
)
from sim_bridge.dynamics.path_tables import CELL_LENGTH_M
from sim_bridge.roads import zones as z
from sim_bridge.roads.following import (
    FollowingLimits,
    compute_following_limits,
    join_following_limits,
)
from sim_bridge.roads.layout import Layout
from sim_bridge.roads.path_blocks import PathBlock, VehicleMix, assign_path_indices
from sim_bridge.roads.paths import compute_junction_centre
from sim_bridge.roads.size_classes import Size, group_sizes
from sim_bridge.roads.tables import compute_speed_limits, pack_paths
from sim_bridge.roads.tiling import join_networks
from sim_bridge.settings import ScenarioSettings
from sim_bridge.vehicles import VEHICLE

__all__ = ["EntryTables", "PathBlock", "RoadMap"]

_STOP_LINE_MARGIN_M = 0.5
_MAX_FREE_FLOW_DECISION_S = 0.4
# Columns of `RoadMap.vehicle_parameters`.
_LENGTH, _WIDTH, _ACCEL, _DECEL = range(4)


class EntryTables(NamedTuple):
    """The conditions for inserting a vehicle, by path index."""

    lane: Ints  # Equal for paths that start on the same lane.
    max_speed_mps: Floats
    gap_m: Floats  # The gap that a new vehicle needs behind a vehicle on this path.
    starts_in_zone: Bools  # Whether the entry position is inside a conflict zone.


class RoadMap:
    """The paths of all layouts and vehicle types of a scenario, and the arrays derived from them.

    `vehicle_mixes` has one item for each layout. `size_override` replaces the length and width of
    every vehicle type. `path_error_m` enlarges the conflict zones for bodies that deviate from
    their paths. The attributes `arms`, `legal_paths` and `path_index` describe only the first
    layout and its first vehicle type.
    """

    def __init__(
        self,
        scenario: ScenarioSettings,
        layouts: Sequence[Layout],
        vehicle_mixes: Sequence[VehicleMix],
        size_override: Size | None = None,
        path_error_m: float = 0.0,
    ) -> None:
        self._size_override = size_override
        self._path_error_m = path_error_m
        self.scenario = scenario
        self.layouts = layouts
        self.vehicle_mixes = vehicle_mixes
        self.arms = layouts[0].arms
        self.legal_paths = layouts[0].legal_paths
        self.path_index = layouts[0].path_index
        self.network_file = join_networks([layout.network_file for layout in layouts])
        self.paths, self.blocks = assign_path_indices(layouts, vehicle_mixes, size_override)
        self.block_by_path = [block for block in self.blocks.values() for _ in block.paths]
        # (paths, 5): the fields of each path's `VehicleType`.
        self.vehicle_parameters = np.array([block.vehicle_type for block in self.block_by_path])
        vehicle, time = scenario.vehicle, scenario.time
        self.dynamics = Dynamics(
            vehicle.accel_mps2, vehicle.decel_mps2, time.step_s, time.steps_per_decision
        )
        parameters = self.vehicle_parameters
        allowed_mps = compute_speed_limits(self.paths, parameters, vehicle.lateral_accel_mps2)
        fastest_mps = compute_full_throttle_speeds(allowed_mps, parameters, self.dynamics)
        self.tables = pack_paths(self.paths, allowed_mps, fastest_mps)
        self.candidate_paths = self._build_candidate_paths()

    def _build_candidate_paths(self) -> Ints:
        """Return (paths, candidates): the paths with the same arms and block, padded with -1."""
        movements = [
            block.paths.start + np.array(layout_paths)
            for block in self.blocks.values()
            for layout_paths in self.layouts[block.layout_index].legal_paths.values()
        ]
        candidate_paths = np.full((len(self.paths), max(map(len, movements))), -1)
        for paths in movements:
            candidate_paths[paths, : len(paths)] = paths
        return candidate_paths

    def adapt_to_simulator(self, step_s: float, length_m: float, width_m: float) -> "RoadMap":
        """Return a copy for a simulator that dictates the step length and the vehicle size."""
        time = self.scenario.time.model_copy(update={"step_s": step_s})
        scenario = self.scenario.model_copy(update={"time": time})
        return RoadMap(scenario, self.layouts, self.vehicle_mixes, (length_m, width_m))

    @property
    def has_exact_motion(self) -> bool:
        """Whether vehicles follow `dynamics` exactly: false after `adapt_to_simulator`."""
        return self._size_override is None

    def copy_with_path_error(self, path_error_m: float) -> "RoadMap":
        layouts, mixes = self.layouts, self.vehicle_mixes
        return RoadMap(self.scenario, layouts, mixes, self._size_override, path_error_m)

    def create_vehicles(self, paths: Ints) -> Records:
        """Return one stationary vehicle for each of `paths`, of its type and at its entry."""
        vehicles = np.zeros(len(paths), dtype=VEHICLE)
        vehicles["path"] = paths
        vehicles["distance_m"] = self.entry_m[paths]
        vehicles["length_m"] = self.vehicle_parameters[paths, _LENGTH]
        vehicles["width_m"] = self.vehicle_parameters[paths, _WIDTH]
        vehicles["max_accel_mps2"] = self.vehicle_parameters[paths, _ACCEL]
        vehicles["max_decel_mps2"] = self.vehicle_parameters[paths, _DECEL]
        return vehicles

    def compute_poses(self, vehicles: Records, distances_m: Floats) -> Floats:
        """Return (steps, n, 3) centre x, y and heading for (steps, n) front-bumper distances."""
        paths, lengths_m = vehicles["path"].copy(), vehicles["length_m"].copy()
        knots, first_knot = self.tables.knots, self.tables.first_knot
        return geometry.compute_poses(knots, first_knot, paths, distances_m, lengths_m)

    @cached_property
    def centre(self) -> Floats:
        """(2,): the centre of the junction."""
        return compute_junction_centre(self.paths)

    @cached_property
    def _layout_conflicts(self) -> list[tuple[z.Conflicts, Ints]]:
        """The result of `find_conflicts` for each layout."""
        return [
            z.find_conflicts(layout.paths, self._list_sizes(index), self._path_error_m)
            for index, layout in enumerate(self.layouts)
        ]

    def _list_sizes(self, layout_index: int) -> list[Size]:
        return [
            (block.vehicle_type.length_m, block.vehicle_type.width_m)
            for block in self.blocks.values()
            if block.layout_index == layout_index
        ]

    def compute_following_limits(self, min_gap_m: float) -> FollowingLimits:
        """Return the limits for each row of `conflicts.shared_segments`."""
        layout_limits = [
            compute_following_limits(
                self.layouts[index].paths,
                group_sizes(self._list_sizes(index)),
                conflicts,
                self._path_error_m,
                min_gap_m,
            )
            for index, (conflicts, _) in enumerate(self._layout_conflicts)
        ]
        return join_following_limits(layout_limits)

    @cached_property
    def conflicts(self) -> z.Conflicts:
        """The conflict zones and shared segments of every pair of path indices."""
        return z.join_conflicts(self._layout_conflicts)

    @cached_property
    def paths_conflict(self) -> Bools:
        """(paths, paths): whether two paths have a conflict zone."""
        return self.conflicts.zone_span[:, :, 1] > self.conflicts.zone_span[:, :, 0]

    @cached_property
    def conflicting_path_counts(self) -> Floats:
        """The number of paths that conflict with each path, averaged over the vehicle types."""
        type_counts = np.bincount([block.layout_index for block in self.blocks.values()])
        layout_indices = [block.layout_index for block in self.block_by_path]
        return self.paths_conflict.sum(axis=1) / type_counts[layout_indices]

    @cached_property
    def zone_extent_m(self) -> Floats:
        """(paths, 2): the start of each path's first conflict zone, and the end of its last."""
        return np.concatenate(
            [z.compute_zone_extent(conflicts)[rows] for conflicts, rows in self._layout_conflicts]
        )

    @cached_property
    def stop_line_m(self) -> Floats:
        """The start of the first conflict zone or of the junction, whichever comes first."""
        # A zone at the start of the path gives no stop line: insertion waits until it is clear.
        first_zone_m = self.zone_extent_m[:, 0]
        first_zone_m = np.where(first_zone_m > 0, first_zone_m, np.inf)
        return np.minimum(first_zone_m, self.tables.junction_start_m)

    @cached_property
    def entry_m(self) -> Floats:
        """The front-bumper distance at insertion: the vehicle's length, or less on a short arm."""
        first_lane_lengths_m = [path.lanes[0].length_m for path in self.paths]
        available_m = np.minimum(self.stop_line_m, first_lane_lengths_m) - _STOP_LINE_MARGIN_M
        return np.clip(available_m, 0.0, self.vehicle_parameters[:, _LENGTH])

    @property
    def _starts_in_zone(self) -> Bools:
        return self.zone_extent_m[:, 0] <= self.entry_m

    @cached_property
    def entry_speed_mps(self) -> Floats:
        """The maximum insertion speed: held for one decision, it allows a stop at the stop line."""
        limits_mps = self.tables.allowed_speed_mps
        is_entry_cell = np.arange(limits_mps.shape[1]) <= self.entry_m[:, None] / CELL_LENGTH_M + 1
        allowed_mps = limits_mps.min(axis=1, where=is_entry_cell, initial=np.inf)
        gaps_m = np.maximum(self.stop_line_m - _STOP_LINE_MARGIN_M - self.entry_m, 0)
        decels_mps2 = self.vehicle_parameters[:, _DECEL]
        safe_mps = np.array(
            [
                compute_safe_speed(gap_m, 0.0, self.dynamics._replace(decel_mps2=decel_mps2))
                for gap_m, decel_mps2 in zip(gaps_m, decels_mps2, strict=True)
            ]
        )
        safe_mps[self._starts_in_zone] = 0.0
        return np.minimum(np.minimum(allowed_mps, safe_mps), self.scenario.vehicle.entry_speed_mps)

    @cached_property
    def entry_tables(self) -> EntryTables:
        return EntryTables(
            lane=self.tables.entry_lane,
            max_speed_mps=self.entry_speed_mps,
            gap_m=self._compute_entry_gaps_m(),
            starts_in_zone=self._starts_in_zone,
        )

    def _compute_entry_gaps_m(self) -> Floats:
        """Return `entry_gap_m`, increased for U-turns, whose vehicles sweep back over the lane."""
        gaps_m = np.full(len(self.paths), self.scenario.vehicle.entry_gap_m)
        entry_lanes = self.tables.entry_lane
        for index, path in enumerate(self.paths):
            if path.entry == path.exit:
                rows = self.conflicts.segment_span[entry_lanes == entry_lanes[index], index, 0]
                overlap_range_m = self.conflicts.shared_segments[rows, z.OVERLAP_RANGE].max()
                length_m = self.vehicle_parameters[index, _LENGTH]
                gaps_m[index] = max(gaps_m[index], overlap_range_m - length_m)
        return gaps_m

    @cached_property
    def unimpeded_trip_s(self) -> Floats:
        """The trip time at full throttle, with no other traffic."""
        return self._simulate_unimpeded_trips(self.dynamics)

    @cached_property
    def min_unimpeded_trip_s(self) -> Floats:
        """The minimum of `unimpeded_trip_s` over each path's `candidate_paths`."""
        return self._reduce_to_fastest_candidate(self.unimpeded_trip_s)

    @cached_property
    def free_flow_s(self) -> Floats:
        """The reference for delay: `min_unimpeded_trip_s` with decisions at most 0.4 s apart.

        A speed command is capped by the tightest bend within one decision interval. With a long
        interval, full throttle therefore slows too early for a bend, and is not the fastest policy.
        """
        max_step_count = int(_MAX_FREE_FLOW_DECISION_S / self.dynamics.step_s + 1e-9)
        if self.dynamics.steps_per_decision <= max_step_count:
            return self.min_unimpeded_trip_s
        dynamics = self.dynamics._replace(steps_per_decision=max_step_count)
        return self._reduce_to_fastest_candidate(self._simulate_unimpeded_trips(dynamics))

    @cached_property
    def timeout_s(self) -> Floats:
        """The time limit of a trip, measured from its scheduled departure."""
        time = self.scenario.time
        return time.timeout_s * np.maximum(self.min_unimpeded_trip_s / time.usual_trip_s, 1.0)

    def _simulate_unimpeded_trips(self, dynamics: Dynamics) -> Floats:
        """Return each path's trip time in seconds, at full throttle under `dynamics`."""
        vehicles = self.create_vehicles(np.arange(len(self.paths)))
        vehicles["speed_mps"] = self.entry_speed_mps
        step_counts = np.ones(len(self.paths))  # Includes the step that reaches the goal.
        while (vehicles["distance_m"] < self.tables.goal_m).any():
            _, max_speeds_mps = compute_speed_ranges(vehicles, self.tables, dynamics)
            distances_m, speeds_mps = integrate_decision(vehicles, max_speeds_mps, dynamics)
            step_counts += (distances_m < self.tables.goal_m).sum(axis=0)
            vehicles["distance_m"] = distances_m[-1]
            vehicles["speed_mps"] = speeds_mps[-1]
        return step_counts * dynamics.step_s

    def _reduce_to_fastest_candidate(self, times_s: Floats) -> Floats:
        is_candidate = self.candidate_paths >= 0
        return times_s[self.candidate_paths].min(axis=1, where=is_candidate, initial=np.inf)
