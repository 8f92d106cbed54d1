"""The scaled features that the built-in observation models have in common."""

from typing import Any

from numba import njit

from sim_bridge.arrays import Floats
from sim_bridge.conflicts.precedence import get_precedence_key
from sim_bridge.dynamics.path_tables import PathTables
from sim_bridge.roads import zones as z

# Upper bounds of features that are infinite without a leader or an encounter.
_MAX_LEADER_GAP_M = 100.0
_MAX_MARGIN_S = 10.0


@njit(cache=True)
def apply_softsign(value: float, scale: float) -> float:
    """Map `value` into (-2, 2), and `scale` to 1.

    The slope is highest at zero, where a small change of a gap or margin decides a collision.
    """
    return 2 * value / (abs(value) + scale)


@njit(cache=True, inline="always")
def encode_min_margin(margin_s: float) -> float:
    """Scale the minimum of a set of time margins, which is infinite for an empty set."""
    return apply_softsign(min(margin_s, _MAX_MARGIN_S), 0.7) - 1


@njit(cache=True, inline="always")
def compute_braking_distance(vehicle: Any) -> float:
    return vehicle["speed_mps"] ** 2 / (2 * vehicle["max_decel_mps2"])


@njit(cache=True, inline="always")
def _normalise_speed(speed_mps: float) -> float:
    return speed_mps / 5 - 2


@njit(cache=True, inline="always")
def encode_ego_features(
    ego: Any, tables: PathTables, leader_gap_m: float, leader_speed_mps: float
) -> tuple[float, ...]:
    """Return the `EGO_FEATURES`, in the order of that tuple."""
    path, speed_mps = ego["path"], ego["speed_mps"]
    to_junction_m = tables.junction_start_m[path] - ego["distance_m"]
    gap_m = min(leader_gap_m, _MAX_LEADER_GAP_M)
    leader_mps = leader_speed_mps if gap_m < _MAX_LEADER_GAP_M else speed_mps
    braking_margin_m = gap_m + (leader_mps**2 - speed_mps**2) / (2 * ego["max_decel_mps2"])
    return (
        _normalise_speed(speed_mps),
        min(max(to_junction_m / 50, -3.0), 3.0),
        float(tables.turn[path]),
        apply_softsign(gap_m, 10.0) - 1,
        (speed_mps - leader_mps) / 4,
        apply_softsign(braking_margin_m, 8.0) - 1,
    )


@njit(cache=True, inline="always")
def encode_pair_features(
    ego: Any, other: Any, zones: Floats, zone: int, times_s: tuple[float, float, float]
) -> tuple[float, ...]:
    """Return the `PAIR_FEATURES` at `zones[zone]`. `times_s` is from `compute_zone_margins`."""
    arrival_s, first_margin_s, second_margin_s = times_s
    ego_to_zone_m = zones[zone, z.START] - ego["distance_m"]
    other_to_zone_m = zones[zone, z.OTHER_START] - other["distance_m"]
    return (
        apply_softsign(ego_to_zone_m, 25.0),
        apply_softsign(zones[zone, z.END] - ego["distance_m"], 25.0) - 1,
        apply_softsign(ego_to_zone_m - compute_braking_distance(ego), 15.0),
        apply_softsign(other_to_zone_m, 25.0),
        apply_softsign(zones[zone, z.OTHER_END] - other["distance_m"], 25.0) - 1,
        apply_softsign(other_to_zone_m - compute_braking_distance(other), 15.0),
        _normalise_speed(other["speed_mps"]),
        other["accel_mps2"] / other["max_decel_mps2"],
        apply_softsign(arrival_s, 3.0) - 1,
        apply_softsign(first_margin_s, 1.0),
        apply_softsign(second_margin_s, 1.0),
        1.0 if zones[zone, z.MERGE_END] >= 0 else 0.0,
        # Breaks the symmetry of two vehicles in mirrored states, which would otherwise select the
        # same action and collide.
        0.5 if get_precedence_key(other) < get_precedence_key(ego) else -0.5,
    )
