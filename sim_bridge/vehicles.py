"""The numpy record of one vehicle's state. Functions take and return arrays of these records."""

from enum import IntEnum

import numpy as np

from sim_bridge.arrays import Ints, Records


class Status(IntEnum):
    """The lifecycle states of a vehicle, in order. The last three are its possible outcomes."""

    SCHEDULED = 0  # Before its departure time.
    WAITING = 1  # In the entry queue of its lane.
    DRIVING = 2
    SUCCESS = 3
    COLLISION = 4
    TIMEOUT = 5


# Values of the `controller` field. Rule-based driver k of a task has FIRST_RULE_BASED + k.
LEARNING, SIMULATOR, FIRST_RULE_BASED = range(3)
BUILT_IN_CONTROLLERS = ("learning", "sumo")

# Each `*_step` field counts simulator steps from the start of the episode.
VEHICLE = np.dtype(
    [
        ("id", np.int64),  # Unique in a bridge; increases in schedule order within a world.
        ("world", np.int64),  # The index of the independent copy of the roads that it is in.
        ("status", np.int64),  # A `Status` value.
        ("group", np.int64),  # The index of its preference group.
        ("controller", np.int64),
        ("path", np.int64),  # An index into `RoadMap.paths`.
        ("due_step", np.int64),  # The scheduled departure.
        ("deadline_step", np.int64),  # The step at which it times out.
        ("entered_step", np.int64),  # -1 until the vehicle is on the road.
        ("finished_step", np.int64),  # The step of its outcome; while driving, its latest step.
        ("head_start_steps", np.int64),  # Subtracted from `entered_step` in the precedence order.
        ("distance_m", np.float64),  # The position of the front bumper along the path.
        ("speed_mps", np.float64),
        ("accel_mps2", np.float64),  # The mean over the last decision.
        ("x", np.float64),  # The position of the body's centre, in metres.
        ("y", np.float64),
        ("heading_rad", np.float64),  # Anticlockwise from the +x axis.
        ("length_m", np.float64),
        ("width_m", np.float64),
        ("max_accel_mps2", np.float64),
        ("max_decel_mps2", np.float64),
        ("lot", np.float64),  # A seeded uniform random number in [0, 1), for stochastic rules.
        ("off_road", np.bool_),  # Whether its COLLISION status is for leaving the road.
        ("near_miss", np.bool_),
        ("driver_type", np.int32),  # 1 + its index in `Demand.driver_types`, or 0 for none.
    ],
    align=True,
)
# numpy copies a structured dtype field by field, which is many times slower than copying bytes.
RAW_VEHICLE = np.dtype((np.void, VEHICLE.itemsize))


def select_vehicles(vehicles: Records, rows: Ints) -> Records:
    """Return a copy of `vehicles[rows]`."""
    return vehicles.view(RAW_VEHICLE).take(rows).view(VEHICLE)


def concatenate_vehicles(*arrays: Records) -> Records:
    return np.concatenate([array.view(RAW_VEHICLE) for array in arrays]).view(VEHICLE)
