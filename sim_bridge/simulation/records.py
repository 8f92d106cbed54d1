"""The record of a finished episode, from which summaries and result files are computed."""

from dataclasses import dataclass

import numpy as np

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.task import Task
from sim_bridge.traffic.manager import Episode
from sim_bridge.vehicles import Status

TRAJECTORY_COLUMNS = ("time_s", "vehicle", "x", "y", "heading_deg", "speed", "length", "width")
OUTCOMES = (Status.SUCCESS, Status.COLLISION, Status.TIMEOUT)


@dataclass(frozen=True)
class EpisodeRecord:
    """Lists and arrays have one item for each scheduled vehicle, in schedule order."""

    number: int  # The index of the episode in its traffic stream.
    layout_index: int  # The index of its junction in `scenario.mix`.
    arrivals_s: float  # The duration over which vehicles are scheduled to depart.
    entry: list[str]  # Arm names.
    exit: list[str]
    entry_lane: Ints
    exit_lane: Ints
    group: Ints
    controller: Ints
    preferences: Floats  # (n, K)
    outcome: Ints  # A `Status` value in OUTCOMES.
    off_road: Bools
    near_miss: Bools  # False for a vehicle that collided.
    scheduled_s: Floats
    entered_s: Floats  # NaN for a vehicle that never entered the road.
    finished_s: Floats
    free_flow_s: Floats  # The trip time without other traffic, which is the reference for delay.
    component_returns: Floats  # (n, C): individual, undiscounted and unscaled.
    objective_returns: Floats  # (n, K)
    trajectory: Floats | None  # A row of TRAJECTORY_COLUMNS for each vehicle and simulator step.
    events: dict[str, int]  # The result of `Backend.pop_event_counts`.
    # (n, K) means over each trip. Set only in the evaluation of a policy that adjusts preferences.
    effective_preferences: Floats | None = None
    # (n, 2): each vehicle's commanded decisions, and those of them whose target speed the action
    # filter changed. None without an action filter.
    filter_counts: Ints | None = None

    @property
    def delay_s(self) -> Floats:
        """The time in excess of `free_flow_s`: NaN for a collision, a lower bound for a timeout.

        The timing of decisions before a bend can make a trip one or two steps faster than
        `free_flow_s`, so the delay is clipped at zero.
        """
        delay_s = np.round(self.finished_s - self.scheduled_s - self.free_flow_s, 6)
        delay_s = np.maximum(delay_s, 0.0) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
        return np.where(self.outcome == Status.COLLISION, np.nan, delay_s)


def build_episode_record(
    task: Task,
    episode: Episode,
    vehicles: Records,
    returns: Floats,
    filter_counts: Ints,
    trajectory: Floats | None,
    events: dict[str, int],
) -> EpisodeRecord:
    """Build the record from the final state of `vehicles` and their (n, C) component `returns`."""
    roads = task.roads
    paths = [roads.paths[index] for index in vehicles["path"].tolist()]
    entered_steps = np.where(vehicles["entered_step"] < 0, np.nan, vehicles["entered_step"])
    return EpisodeRecord(
        number=episode.number,
        layout_index=episode.layout_index,
        arrivals_s=episode.schedule.arrivals_s,
        entry=episode.schedule.entry,
        exit=episode.schedule.exit,
        entry_lane=np.array([path.entry_lane for path in paths], dtype=np.int64),
        exit_lane=np.array([path.exit_lane for path in paths], dtype=np.int64),
        group=vehicles["group"].copy(),
        controller=vehicles["controller"].copy(),
        preferences=episode.preferences,
        outcome=vehicles["status"].copy(),
        off_road=vehicles["off_road"].copy(),
        near_miss=vehicles["near_miss"] & (vehicles["status"] != Status.COLLISION.value),
        scheduled_s=episode.schedule.depart_s,
        entered_s=np.round(entered_steps * roads.dynamics.step_s, 3),
        finished_s=np.round(vehicles["finished_step"] * roads.dynamics.step_s, 3),
        free_flow_s=np.round(roads.free_flow_s[episode.vehicles["path"]], 3),
        component_returns=returns,
        objective_returns=task.rewards.sum_into_objectives(returns),
        trajectory=trajectory,
        events=events,
        filter_counts=filter_counts if task.action_filter else None,
    )
