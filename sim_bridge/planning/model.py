"""The constant data from which plans are computed and tested."""

from typing import NamedTuple

from sim_bridge.arrays import Floats, Ints
from sim_bridge.dynamics.kinematics import Dynamics
from sim_bridge.roads.following import FollowingLimits
from sim_bridge.roads.roadmap import RoadMap
from sim_bridge.roads.zones import Conflicts


class PlanningModel(NamedTuple):
    conflicts: Conflicts
    following: FollowingLimits
    allowed_speed_mps: Floats  # As in `PathTables`, like the next two.
    goal_m: Floats
    entry_lane: Ints
    stop_line_m: Floats  # As in `RoadMap`.
    dynamics: Dynamics
    speed_error_mps: float  # The speed offset of the two bounds of `simulate_bound`.
    braking_increment: float  # The resolution of a plan's braking duration, in decisions.


def build_planning_model(
    roads: RoadMap, min_gap_m: float, braking_increment: float, speed_error_mps: float = 0.0
) -> PlanningModel:
    """`braking_increment` must be a power of two, so that durations sum without rounding."""
    return PlanningModel(
        conflicts=roads.conflicts,
        following=roads.compute_following_limits(min_gap_m),
        allowed_speed_mps=roads.tables.allowed_speed_mps,
        goal_m=roads.tables.goal_m,
        entry_lane=roads.tables.entry_lane,
        stop_line_m=roads.stop_line_m,
        dynamics=roads.dynamics,
        speed_error_mps=speed_error_mps,
        braking_increment=braking_increment,
    )
