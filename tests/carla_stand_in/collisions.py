"""Rigid-body contacts. Each is resolved within its frame, so no snapshot shows an overlap."""

import math
from itertools import combinations

_VEHICLE_HEIGHT_M = 1.5
_RESTITUTION = 0.3
_MAX_SOLVER_ITERATIONS = 8
_TOLERANCE_M = 1e-6


def compute_separation(first, second):
    """Return the largest gap between two vehicles along a separating axis, and that axis.

    The gap is negative if they overlap. The axis is a unit complex number from `first` to `second`.
    """
    vehicles = first, second
    headings = [
        complex(math.cos(vehicle.yaw_rad), math.sin(vehicle.yaw_rad)) for vehicle in vehicles
    ]
    offset = complex(second.x - first.x, second.y - first.y)
    offset += (
        second.parameters.centre_offset_m * headings[1]
        - first.parameters.centre_offset_m * headings[0]
    )
    candidates = []
    for axis in (*headings, *(1j * heading for heading in headings)):
        distance_m = (offset / axis).real
        extents_m = sum(
            abs((heading / axis).real) * vehicle.parameters.length_m / 2
            + abs((heading / axis).imag) * vehicle.parameters.width_m / 2
            for vehicle, heading in zip(vehicles, headings, strict=True)
        )
        candidates.append((abs(distance_m) - extents_m, math.copysign(1, distance_m) * axis))
    return max(candidates, key=lambda candidate: candidate[0])


def is_in_contact(first, second, gap_m=0.0):
    """Return whether two vehicles are less than `gap_m` apart."""
    max_distance_m = first.parameters.length_m + first.parameters.width_m
    return (
        abs(first.x - second.x) < max_distance_m
        and abs(first.y - second.y) < max_distance_m
        and abs(first.z - second.z) < _VEHICLE_HEIGHT_M
        and compute_separation(first, second)[0] < gap_m - _TOLERANCE_M
    )


def resolve_contacts(vehicles, gap_m):
    """Separate all `vehicles` that are closer than `gap_m`; return the index pairs in contact."""
    contact_pairs = set()
    for _ in range(_MAX_SOLVER_ITERATIONS):
        is_resolved = True
        for (i, first), (j, second) in combinations(enumerate(vehicles), 2):
            if is_in_contact(first, second, gap_m) and (first.has_physics or second.has_physics):
                _apply_impact(first, second, gap_m)
                contact_pairs.add((i, j))
                is_resolved = False
        if is_resolved:
            break
    return sorted(contact_pairs)


def _apply_impact(first, second, gap_m):
    """Bounce two vehicles of equal mass. One without physics is unaffected by the impact."""
    separation_m, normal = compute_separation(first, second)
    velocities = [complex(*vehicle.get_velocity()[:2]) for vehicle in (first, second)]
    closing_mps = max(((velocities[0] - velocities[1]) / normal).real, 0.0)
    for vehicle, velocity, sign in zip((first, second), velocities, (-1, 1), strict=True):
        if vehicle.has_physics:
            direction = sign * normal / (first.has_physics + second.has_physics)
            displacement = (gap_m - separation_m) * direction
            vehicle.x += displacement.real
            vehicle.y += displacement.imag
            new_velocity = velocity + (1 + _RESTITUTION) * closing_mps * direction
            vehicle.set_velocity((new_velocity.real, new_velocity.imag, vehicle.vertical_speed_mps))
