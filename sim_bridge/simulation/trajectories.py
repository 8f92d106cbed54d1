"""Records vehicle poses at every simulator step, for episodes with a `trajectory_duration_s`."""

import numpy as np

from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.simulation.records import TRAJECTORY_COLUMNS

_TIME_COLUMN = TRAJECTORY_COLUMNS.index("time_s")
_VEHICLE_COLUMN = TRAJECTORY_COLUMNS.index("vehicle")


class TrajectoryLog:
    def __init__(self, step_s: float, world_count: int) -> None:
        self._step_s = step_s
        self._last_steps = np.full(world_count, -1.0)  # By world: the last step to record.
        self._chunks_by_world: dict[int, list[Floats]] = {}

    @property
    def is_recording(self) -> bool:
        return bool(self._chunks_by_world)

    def start_episode(self, world: int, duration_s: float) -> None:
        """Record the first `duration_s` seconds of the episode in `world`; 0 records nothing."""
        if duration_s:
            self._last_steps[world] = duration_s / self._step_s
            self._chunks_by_world[world] = [np.empty((0, len(TRAJECTORY_COLUMNS)))]

    def record_entries(self, vehicles: Records, clock_steps: Ints) -> None:
        """Record the poses of `vehicles` that enter the road at their world's `clock_steps`."""
        poses = np.column_stack([vehicles[field] for field in ("x", "y", "heading_rad")])
        speeds_mps = vehicles["speed_mps"]
        step_counts = np.ones(len(vehicles), dtype=np.int64)
        self.record_motion(vehicles, poses[None], speeds_mps[None], clock_steps - 1, step_counts)

    def record_motion(
        self,
        vehicles: Records,
        poses: Floats,
        speeds_mps: Floats,
        clock_steps: Ints,
        step_counts: Ints,
    ) -> None:
        """Record the first `step_counts[i]` steps of vehicle i, which follow `clock_steps`.

        `poses` has shape (step_count, n, 3), and `speeds_mps` has shape (step_count, n).
        """
        remaining_steps = (self._last_steps - clock_steps - 1)[vehicles["world"]]
        is_recorded = np.arange(len(poses))[:, None] < np.minimum(step_counts, remaining_steps)
        steps, indices = np.nonzero(is_recorded)
        worlds = vehicles["world"][indices]
        recorded_poses = poses[steps, indices]
        rows = np.column_stack(
            [
                (clock_steps[worlds] + steps + 1) * self._step_s,
                vehicles["id"][indices],
                recorded_poses[:, :2],
                np.degrees(recorded_poses[:, 2]) % 360,
                speeds_mps[steps, indices],
                vehicles["length_m"][indices],
                vehicles["width_m"][indices],
            ]
        )
        for world in np.unique(worlds).tolist():
            self._chunks_by_world[world].append(rows[worlds == world])

    def pop_trajectory(self, world: int, first_id: int) -> Floats | None:
        """Stop recording `world`, and return its rows sorted by time, or None if not recorded.

        `first_id` is subtracted from the vehicle ids, which makes them indices into the schedule.
        """
        if world not in self._chunks_by_world:
            return None
        self._last_steps[world] = -1.0
        rows = np.concatenate(self._chunks_by_world.pop(world))
        rows[:, _VEHICLE_COLUMN] -= first_id
        return rows[np.lexsort((rows[:, _VEHICLE_COLUMN], rows[:, _TIME_COLUMN]))]
