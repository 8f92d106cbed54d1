"""Collision sensors. The client delivers their events on its own threads, at any time."""

from collections import deque
from collections.abc import Iterable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple


class ContactEvent(NamedTuple):
    tick: int  # The value of `CollisionSensors.tick_count` at the contact.
    vehicle_id: int
    other_vehicle_id: int | None  # None for a vehicle that another client spawned.


class CollisionSensors:
    """Queues the events of all collision sensors.

    The server's frame numbers and actor ids change when it restarts, so events are converted to
    tick counts and vehicle ids, which do not.
    """

    def __init__(self, retention_ticks: int) -> None:
        self.tick_count = 0
        self.retention_ticks = retention_ticks  # How long a sensor outlives its vehicle.
        self._frame_offset = 0  # The server's frame number minus `tick_count`.
        self._vehicle_ids: dict[int, int] = {}  # By the vehicle's actor id.
        self._sensors: dict[int, Any] = {}  # By the vehicle's actor id.
        self._expiry_queue: deque[tuple[int, int]] = deque()  # (expiry tick, actor id)
        # (frame, actor id, other actor id), written by the client's threads.
        self._raw_events: SimpleQueue[tuple[int, int, int]] = SimpleQueue()
        self._events: list[ContactEvent] = []

    def register_vehicles(self, actor_ids: list[int], vehicle_ids: list[int]) -> None:
        self._vehicle_ids.update(zip(actor_ids, vehicle_ids, strict=True))

    def register_sensor(self, actor_id: int, sensor: Any) -> None:
        """Listen to `sensor`, which is attached to the registered vehicle `actor_id`."""
        # Bind the current queue. A restart replaces it, since the new server reuses actor ids.
        raw_events = self._raw_events

        def enqueue_event(event: Any) -> None:
            other = event.other_actor
            if other.type_id.startswith("vehicle."):  # Ignore contacts with the road.
                raw_events.put((event.frame, actor_id, other.id))

        self._sensors[actor_id] = sensor  # Events stop when this object is garbage-collected.
        sensor.listen(enqueue_event)

    def record_tick(self, frame: int) -> None:
        """Count one tick, whose frame number on the server is `frame`."""
        self.tick_count += 1
        self._frame_offset = frame - self.tick_count

    def pop_events(self, timeout_s: float = 0.0) -> list[ContactEvent]:
        """Return the events received since the last call; wait up to `timeout_s` for the first."""
        self._receive_events(timeout_s)
        events, self._events = self._events, []
        return events

    def schedule_expiry(self, actor_ids: Iterable[int]) -> None:
        """Start the retention period of the sensors on the vehicles `actor_ids`."""
        expiry_tick = self.tick_count + self.retention_ticks
        self._expiry_queue.extend((expiry_tick, actor_id) for actor_id in actor_ids)

    def stop_expired_sensors(self, expire_all: bool) -> list[int]:
        """Stop the expired sensors, or with `expire_all` all scheduled ones; return their ids."""
        self._receive_events(0.0)
        sensor_ids = []
        while self._expiry_queue and (expire_all or self._expiry_queue[0][0] < self.tick_count):
            _, actor_id = self._expiry_queue.popleft()
            del self._vehicle_ids[actor_id]
            if (sensor := self._sensors.pop(actor_id, None)) is not None:
                sensor.stop()
                sensor_ids.append(sensor.id)
        return sensor_ids

    def stop_all_sensors(self) -> None:
        """Close every sensor's socket, even if the server is down. Received events are kept."""
        for sensor in self._sensors.values():
            if sensor.is_listening():
                sensor.stop()
        self._receive_events(0.0)
        self._vehicle_ids.clear()
        self._sensors.clear()
        self._expiry_queue.clear()
        self._raw_events = SimpleQueue()

    def _receive_events(self, timeout_s: float) -> None:
        """Convert all queued raw events, waiting up to `timeout_s` for the first."""
        while timeout_s > 0 or not self._raw_events.empty():
            try:
                frame, actor_id, other_actor_id = self._raw_events.get(timeout=timeout_s)
            except Empty:
                return
            timeout_s = 0.0
            tick = frame - self._frame_offset
            if actor_id in self._vehicle_ids:  # A callback can still run after its sensor's expiry.
                other_vehicle_id = self._vehicle_ids.get(other_actor_id)
                self._events.append(
                    ContactEvent(tick, self._vehicle_ids[actor_id], other_vehicle_id)
                )
