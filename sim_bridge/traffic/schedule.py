"""Episode schedules, the seed streams, and the `Demand` protocol that produces schedules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple, Protocol

import numpy as np

from sim_bridge.arrays import Floats, Ints
from sim_bridge.dynamics.driver_types import DriverType
from sim_bridge.dynamics.vehicle_types import VehicleType
from sim_bridge.io.files import compute_sha256

# Values of `purpose` in `create_rng`. Each has a separate generator, so that additional draws for
# one purpose do not change the draws for another.
ARRIVALS_RNG = 0
PREFERENCES_RNG = 1
CONTROLLERS_RNG = 2
UNIFORM_SAMPLE_RNG = 3  # The vehicle field `lot`.
EPISODE_ORDER_RNG = 4
THINNING_RNG = 5
OBSERVATION_RNG = 6
ACTION_FILTER_RNG = 7
DRIVERS_RNG = 8  # Each rule-based driver gets a child generator of this one.

# How a trip with a vehicle type is serialised for `Schedule.compute_fingerprint`. Run manifests
# store fingerprints, so this text is a file format and must not follow renames in the code.
_TYPED_TRIP_FORMAT = (
    "Trip(depart_s={!r}, entry={!r}, exit={!r}, entry_lane={!r}, exit_lane={!r}, body=Body("
    "length_m={!r}, width_m={!r}, accel_mps2={!r}, decel_mps2={!r}, max_speed_mps={!r}))"
)


class Stream(IntEnum):
    """Independent episode sequences, which keep training traffic out of the evaluation."""

    TRAINING = 0
    VALIDATION = 1
    EVALUATION = 2


def create_rng(seed: int, stream: Stream, number: int, purpose: int) -> np.random.Generator:
    """Return the random generator for one `purpose` in episode `number` of `stream`."""
    spawn_key = (int(stream), number, purpose)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


class Trip(NamedTuple):
    """One scheduled vehicle. `entry` and `exit` are arm names."""

    depart_s: float
    entry: str
    exit: str
    entry_lane: int
    exit_lane: int
    vehicle_type: VehicleType | None = None  # None selects `scenario.vehicle`.


@dataclass(frozen=True)
class Schedule:
    """The trips of one episode as columns, sorted by departure. Lane 0 is the kerbside car lane."""

    depart_s: Floats
    entry: list[str]
    exit: list[str]
    entry_lane: Ints
    exit_lane: Ints
    arrivals_s: float  # Duration of the interval in which vehicles depart.
    vehicle_types: list[VehicleType | None]
    driver_types: tuple[int, ...]  # 1 + an index into `Demand.driver_types`; 0 for the default.

    @classmethod
    def from_trips(
        cls, trips: Iterable[Trip], arrivals_s: float, driver_types: Iterable[int] | None = None
    ) -> "Schedule":
        """Sort `trips` stably by departure. `driver_types`, if given, has one value per trip."""
        rows = zip(trips, repeat(0) if driver_types is None else driver_types, strict=False)
        sorted_rows = sorted(rows, key=lambda row: row[0].depart_s)
        sorted_trips = [trip for trip, _ in sorted_rows]
        return cls(
            depart_s=np.array([trip.depart_s for trip in sorted_trips], dtype=np.float64),
            entry=[trip.entry for trip in sorted_trips],
            exit=[trip.exit for trip in sorted_trips],
            entry_lane=np.array([trip.entry_lane for trip in sorted_trips], dtype=np.int64),
            exit_lane=np.array([trip.exit_lane for trip in sorted_trips], dtype=np.int64),
            arrivals_s=arrivals_s,
            vehicle_types=[trip.vehicle_type for trip in sorted_trips],
            driver_types=tuple(driver_type for _, driver_type in sorted_rows),
        )

    def __len__(self) -> int:
        return len(self.depart_s)

    def to_trips(self) -> list[Trip]:
        rows = zip(
            self.depart_s.tolist(),
            self.entry,
            self.exit,
            self.entry_lane.tolist(),
            self.exit_lane.tolist(),
            self.vehicle_types,
            strict=True,
        )
        return [Trip(*row) for row in rows]

    def compute_fingerprint(self) -> str:
        """Return a 16-digit hash of the trips. `arrivals_s` and `driver_types` are excluded."""
        trip_texts = ", ".join(map(_serialise_trip, self.to_trips()))
        return compute_sha256(f"[{trip_texts}]")[:16]


def _serialise_trip(trip: Trip) -> str:
    if trip.vehicle_type is None:
        return repr(trip[:-1])
    return _TYPED_TRIP_FORMAT.format(*trip[:-1], *trip.vehicle_type)


class DemandStatistics(NamedTuple):
    """Totals over a demand's entire input, before it is divided into episodes."""

    vehicle_count: int | None  # None for `scenario.demand_vph`, which has no total.
    mean_length_m: float
    mean_demand_vph: float


class Demand(Protocol):
    """A source of schedules for one layout: a rate, a count sheet, route files or a recording."""

    vehicle_types: list[VehicleType]  # Only the types that can occur in a schedule.
    driver_types: list[DriverType]
    ignored: list[str]  # One message for each part of the input that has no effect.

    def format_description(self) -> str:
        """Return a one-line summary for `inspect` and the run log."""

    def compute_statistics(self, default_type: VehicleType) -> DemandStatistics:
        """Return the totals, using `default_type` for trips whose `vehicle_type` is None."""

    def compute_design_flows_vph(self) -> dict[tuple[str, str], float]:
        """Return the flows by (entry, exit) for which a signal is timed.

        If the demand varies between episodes, each period is weighted by its number of vehicles.
        """

    def get_fixed_schedules(self, stream: Stream) -> Sequence[Schedule] | None:
        """Return all schedules of `stream`, or None if the demand samples new ones without end."""

    def generate_schedule(self, seed: int, stream: Stream, number: int) -> Schedule:
        """Return schedule `number` of `stream`. Equal arguments give equal schedules."""

    def compute_max_vehicle_count(self) -> int:
        """Return an upper bound on the length of a schedule."""


@dataclass
class FixedDemand:
    """A finite list of schedules per stream, which repeats cyclically.

    If `shuffle` is set, each cycle uses a different permutation, derived from the seed.
    """

    schedules_by_stream: Mapping[Stream, Sequence[Schedule]]
    shuffle: bool
    vehicle_types: list[VehicleType]
    ignored: list[str] = field(default_factory=list)
    driver_types: list[DriverType] = field(default_factory=list)

    def format_description(self) -> str:
        return ", ".join(
            f"{sum(map(len, schedules)):,} vehicles in {len(schedules):,} "
            f"{stream.name.lower()} episode(s)"
            for stream, schedules in self.schedules_by_stream.items()
        )

    def compute_statistics(self, default_type: VehicleType) -> DemandStatistics:
        # A recording gives every stream the same schedules, so one stream covers the input.
        schedules = self.schedules_by_stream[Stream.EVALUATION]
        lengths_m = [
            (vehicle_type or default_type).length_m
            for schedule in schedules
            for vehicle_type in schedule.vehicle_types
        ]
        duration_s = max(sum(schedule.arrivals_s for schedule in schedules), 1.0)
        vehicle_count = len(lengths_m)
        return DemandStatistics(
            vehicle_count=vehicle_count,
            mean_length_m=float(np.mean(lengths_m)),
            mean_demand_vph=vehicle_count * 3600 / duration_s,
        )

    def compute_design_flows_vph(self) -> dict[tuple[str, str], float]:
        schedules = self.schedules_by_stream[Stream.TRAINING]
        vehicle_count = sum(map(len, schedules))
        flows_vph: defaultdict[tuple[str, str], float] = defaultdict(float)
        for schedule in schedules:
            weight = len(schedule) / vehicle_count
            counts = Counter(zip(schedule.entry, schedule.exit, strict=True))
            for movement, count in counts.items():
                flows_vph[movement] += weight * count * 3600 / max(schedule.arrivals_s, 1.0)
        return dict(flows_vph)

    def get_fixed_schedules(self, stream: Stream) -> Sequence[Schedule]:
        return self.schedules_by_stream[stream]

    def generate_schedule(self, seed: int, stream: Stream, number: int) -> Schedule:
        schedules = self.schedules_by_stream[stream]
        cycle, index = divmod(number, len(schedules))
        if self.shuffle:
            rng = create_rng(seed, stream, cycle, EPISODE_ORDER_RNG)
            index = int(rng.permutation(len(schedules))[index])
        return schedules[index]

    def compute_max_vehicle_count(self) -> int:
        return max(
            len(schedule)
            for schedules in self.schedules_by_stream.values()
            for schedule in schedules
        )
