"""Converts the contacts that collision sensors report into collisions.

Vehicles in CARLA are rigid bodies that bounce, so their rectangles rarely overlap.
An event from either vehicle's sensor counts as a collision of both, at the tick of the contact. The
bridge receives it with the first decision that ends after its delivery. If the contact was in an
earlier decision, the outcome is corrected at the end of the episode.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numba import njit

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.backends.base import Motion
from sim_bridge.backends.carla.sensors import CollisionSensors, ContactEvent
from sim_bridge.dynamics.geometry import detect_overlap
from sim_bridge.vehicles import SIMULATOR, Status

# CARLA sends no "no collision" message, so an event is awaited only for vehicles this close.
_PROXIMITY_M = 0.4
EVENT_TIMEOUT_S = 0.05  # Wall-clock time.


@dataclass
class _TripState:
    """The times in one vehicle's trip, in ticks. Infinity means that it has not happened."""

    tick_offset: int  # `CollisionSensors.tick_count` minus the episode's step.
    is_mirror: bool
    deadline_tick: int
    arrival_tick: float = math.inf
    contact_tick: float = math.inf  # The first contact that counts as a collision.
    has_contact: bool = False  # Also true for a contact after an arrival or a timeout.
    outcome_tick: float = math.inf
    has_collided: bool = False  # The bridge's outcome is a collision with another vehicle.

    def can_collide(self, tick: int, other: "_TripState") -> bool:
        """Return whether this vehicle is still on its trip at `tick`, from the view of `other`.

        After an arrival or a timeout, the actor remains until the decision ends. SUMO's drivers
        (mirrors) stop seeing a vehicle one step earlier, as SUMO removes it in its arrival step.
        """
        return tick <= min(self.deadline_tick, self.arrival_tick - other.is_mirror)


class ContactTracker:
    """Tracks the contacts of one episode's vehicles.

    `goal_m` is each path's arrival distance, and `size_m` the vehicles' length and width.
    """

    def __init__(self, sensors: CollisionSensors, goal_m: Floats, size_m: tuple[float, float]):
        self._sensors = sensors
        self._goal_m = goal_m
        self._proximity_size_m = size_m[0] + _PROXIMITY_M, size_m[1] + _PROXIMITY_M
        self._trips: dict[int, _TripState] = {}  # By vehicle id.
        self._unconfirmed_tick = -math.inf  # The last tick at which a wait for an event timed out.

    def add_vehicles(self, vehicles: Records) -> None:
        fields = vehicles[["id", "controller", "entered_step", "deadline_step"]].tolist()
        for vehicle_id, controller, entered_step, deadline_step in fields:
            tick_offset = self._sensors.tick_count - entered_step
            self._trips[vehicle_id] = _TripState(
                tick_offset=tick_offset,
                is_mirror=controller == SIMULATOR,
                deadline_tick=deadline_step + tick_offset,
            )

    def record_outcomes(self, vehicles: Records) -> None:
        """Store the outcomes that the bridge has given `vehicles`, for `finish_episode`."""
        fields = vehicles[["id", "status", "off_road", "finished_step"]].tolist()
        for vehicle_id, status, off_road, finished_step in fields:
            trip = self._trips[vehicle_id]
            trip.outcome_tick = finished_step + trip.tick_offset
            trip.has_collided = status == Status.COLLISION and not off_road

    def attach_contacts(self, vehicles: Records, motion: Motion) -> Motion:
        """Return the `motion` of the decision that has just ended, with its `contacts` set."""
        trips = [self._trips[vehicle_id] for vehicle_id in vehicles["id"].tolist()]
        first_tick = self._sensors.tick_count - len(motion.poses) + 1
        has_arrived = motion.distances_m >= self._goal_m[motion.paths]
        for row in np.flatnonzero(has_arrived.any(axis=0)).tolist():
            arrival_tick = first_tick + int(has_arrived[:, row].argmax())
            trips[row].arrival_tick = min(trips[row].arrival_tick, arrival_tick)
        self._apply_events(self._sensors.pop_events())
        is_mirror = vehicles["controller"] == SIMULATOR
        is_close = _find_close_vehicles(motion.poses, is_mirror, *self._proximity_size_m)
        self._wait_for_events([trips[row] for row in is_close.nonzero()[0].tolist()])
        contacts: Ints = np.array(
            [
                (max(trip.contact_tick - first_tick, 0), row)
                for row, trip in enumerate(trips)
                if trip.contact_tick < math.inf
            ],
            dtype=np.int64,
        )
        return motion._replace(contacts=contacts.reshape(-1, 2))

    def is_event_outstanding(self) -> bool:
        """Return whether an event may still arrive for vehicles that came close to each other."""
        return self._sensors.tick_count < self._unconfirmed_tick + self._sensors.retention_ticks

    def finish_episode(self) -> tuple[Counter[str], dict[int, int]]:
        """Return the event counts, and the episode step of each late collision by vehicle id."""
        self._apply_events(self._sensors.pop_events())
        counts: Counter[str] = Counter()
        late_steps = {}
        for vehicle_id, trip in self._trips.items():
            if trip.contact_tick <= trip.outcome_tick < math.inf:
                counts["collisions_sensed"] += 1
                if trip.contact_tick < trip.outcome_tick or not trip.has_collided:
                    late_steps[vehicle_id] = int(trip.contact_tick) - trip.tick_offset
            elif trip.has_collided:
                counts["collisions_sensed" if trip.has_contact else "collisions_not_sensed"] += 1
            elif trip.has_contact:
                counts["contacts_without_collision"] += 1
        counts["late_collisions"] = len(late_steps)
        self._trips = {}
        self._unconfirmed_tick = -math.inf
        return counts, late_steps

    def _wait_for_events(self, close_trips: list[_TripState]) -> None:
        """Wait up to `EVENT_TIMEOUT_S` until each of `close_trips` has a contact."""
        deadline = time.monotonic() + EVENT_TIMEOUT_S
        while not all(trip.has_contact for trip in close_trips):
            if (remaining_s := deadline - time.monotonic()) <= 0:
                self._unconfirmed_tick = self._sensors.tick_count
                return
            self._apply_events(self._sensors.pop_events(remaining_s))

    def _apply_events(self, events: list[ContactEvent]) -> None:
        """Record each event's contact in the trips of both vehicles."""
        for tick, vehicle_id, other_vehicle_id in events:
            ego = self._trips[vehicle_id]
            other = ego if other_vehicle_id is None else self._trips[other_vehicle_id]
            is_collision = ego.can_collide(tick, other) and other.can_collide(tick, ego)
            for trip in (ego, other):
                trip.has_contact = True
                if is_collision:
                    trip.contact_tick = min(trip.contact_tick, tick)


@njit(cache=True)
def _find_close_vehicles(poses: Floats, is_mirror: Bools, length_m: float, width_m: float) -> Bools:
    """Return an (n,) mask of the vehicles that overlap another at any of (steps, n, 3) `poses`.

    Each is a rectangle of `length_m` by `width_m`. Pairs of mirrors are skipped, as neither has
    a sensor.
    """
    is_close = np.zeros(poses.shape[1], dtype=np.bool_)
    for step_poses in poses:
        for i, ego in enumerate(step_poses):
            for j, other in enumerate(step_poses[:i]):
                if not (is_mirror[i] and is_mirror[j]) and detect_overlap(
                    (ego[0], ego[1], ego[2], length_m, width_m),
                    (other[0], other[1], other[2], length_m, width_m),
                ):
                    is_close[i] = is_close[j] = True
    return is_close
