"""The bridge: a batched environment that runs one episode in each of a backend's worlds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sim_bridge.arrays import Bools, Floats, Ints, Records
from sim_bridge.backends.base import Backend, Motion
from sim_bridge.component import Clock
from sim_bridge.conflicts.near_misses import NearMissTracker
from sim_bridge.rewards import Happenings
from sim_bridge.simulation.commands import SpeedCommands
from sim_bridge.simulation.decisions import DecisionOutcomes, finalise_decision
from sim_bridge.simulation.departures import Departures
from sim_bridge.simulation.head_starts import HeadStarts
from sim_bridge.simulation.late_collisions import apply_late_collisions
from sim_bridge.simulation.observation_builder import ObservationBuilder
from sim_bridge.simulation.outcomes import detect_outcomes
from sim_bridge.simulation.records import EpisodeRecord, build_episode_record
from sim_bridge.simulation.trajectories import TrajectoryLog
from sim_bridge.simulation.vehicle_table import VehicleTable
from sim_bridge.task import Task
from sim_bridge.traffic.manager import Episode
from sim_bridge.traffic.schedule import OBSERVATION_RNG
from sim_bridge.types import Observation, PathOptions
from sim_bridge.vehicles import Status, select_vehicles


class StepResult(NamedTuple):
    observation: Observation  # The input of the next decision.
    executed_actions: Floats  # The step's actions, with the action filter's changes.
    # One row for each learning vehicle that drove or waited to enter during the step.
    ids: Ints
    worlds: Ints
    status: Ints  # A `Status` value. SUCCESS, COLLISION and TIMEOUT are the outcomes.
    rewards: Floats  # (n, K)

    acted_rows: Ints  # For each action, its vehicle's index in `ids`.
    final_observation: Observation | None  # Of the vehicles that timed out on the road.
    finished_episodes: dict[int, EpisodeRecord]  # By world.
    shaping_rewards: Floats | None = None  # (n, K), if the task has any. No return includes them.


class Bridge:
    """Starts `episodes[w]` in world w. Call `step` with an action for each row of `observation`.

        bridge = Bridge(task, backend, episodes)
        while bridge.episodes:
            result = bridge.step(compute_actions(bridge.observation))

    `select_paths` returns a candidate index for each departing vehicle, in place of the task's path
    rule. `get_next_episode` returns the episode that follows a finished one in its world, or None
    to leave the world idle. Vehicle ids count from 0 through `episodes`, in schedule order.
    """

    def __init__(
        self,
        task: Task,
        backend: Backend,
        episodes: Sequence[Episode],
        select_paths: Callable[[PathOptions], Ints] | None = None,
        get_next_episode: Callable[[EpisodeRecord], Episode | None] | None = None,
    ) -> None:
        world_count, step_s = len(episodes), task.roads.dynamics.step_s
        self.task = task
        self.episodes: dict[int, Episode] = {}  # The running episodes, by world.
        self.step_count = 0
        self.vehicle_seconds = 0.0
        self._backend = backend
        self._select_paths = select_paths
        self._get_next_episode = get_next_episode
        self._clock = Clock(step_s, world_count)
        self._near_misses = NearMissTracker(task.roads)
        self._trajectories = TrajectoryLog(step_s, world_count)
        self.table = VehicleTable(
            len(task.rewards.objective_names),
            len(task.rewards.component_names),
            self._near_misses.history_length,
            world_count,
        )
        self._commands = SpeedCommands(task, self._clock)
        self._head_starts = HeadStarts(task, self.table, self._clock)
        self._observations = ObservationBuilder(task, self.table, self._clock)
        self._departures = Departures(
            task, backend, self.table, self._clock, self._trajectories, self._commands.action_filter
        )
        backend.reset(world_count)
        for world, episode in enumerate(episodes):
            self._start_episode(world, episode)
        self.observation = self._observe_next_decision()

    def find_recent_entries(self) -> tuple[Bools, Bools]:
        """Return two masks over the rows of `observation`.

        They select the first decisions, and the vehicles that entered within `max_head_start_s`.
        """
        _, vehicles = self.table.select_driving()
        return self._head_starts.find_recent_entries(vehicles)

    def step(
        self,
        actions: Floats,
        precedence_scores: Floats | None = None,
        yield_requests: Ints | None = None,
    ) -> StepResult:
        """Simulate one decision interval in all worlds. `actions` are clipped to [-1, 1].

        The other arguments have one item for each action, and apply to first decisions only. Under
        the precedence `preference`, `precedence_scores` replace the first weights of the assigned
        preferences. Under `learned`, `yield_requests` has the row that is to yield, or NO_ROW.
        """
        rows, vehicles = self.table.select_driving()
        self._head_starts.apply_scores(rows, vehicles, precedence_scores)
        self._head_starts.apply_yield_requests(vehicles, yield_requests)
        commands = self._commands.compute_commands(vehicles, actions)
        if commands.filter_counts is not None:
            self.table.add_filter_counts(rows, commands.filter_counts)
        motion = self._backend.simulate_decision(vehicles, commands.target_speeds_mps)
        outcomes = self._apply_motion(rows, vehicles, motion)
        rewards, shaping_rewards = self._compute_rewards(outcomes)

        self.table.active_rows = outcomes.active_rows
        self._clock.steps += self.task.roads.dynamics.steps_per_decision
        self.step_count += 1
        self.vehicle_seconds += outcomes.vehicle_seconds
        final_observation = None
        if outcomes.has_timeout:
            final_observation = self._observations.build_final_observation(rows, self.step_count)
        finished_episodes = self._replace_finished_episodes()
        self.observation = self._observe_next_decision()
        return StepResult(
            observation=self.observation,
            executed_actions=commands.executed_actions,
            ids=outcomes.ids,
            worlds=outcomes.worlds,
            status=outcomes.status,
            rewards=rewards,
            acted_rows=outcomes.acted_rows,
            final_observation=final_observation,
            finished_episodes=finished_episodes,
            shaping_rewards=shaping_rewards,
        )

    def _apply_motion(self, rows: Ints, vehicles: Records, motion: Motion) -> DecisionOutcomes:
        """Detect outcomes and near misses, update the table, and remove finished vehicles."""
        table, clock_steps = self.table, self._clock.steps
        goal_m, dynamics = self.task.roads.tables.goal_m, self.task.roads.dynamics
        starts_m = vehicles["distance_m"].copy()
        step_counts = detect_outcomes(vehicles, motion, clock_steps, goal_m, dynamics.step_s)
        if self._trajectories.is_recording:
            poses, speeds_mps = motion.poses, motion.speeds_mps
            self._trajectories.record_motion(vehicles, poses, speeds_mps, clock_steps, step_counts)
        outcomes = finalise_decision(
            table.vehicles, table.active_rows, vehicles, step_counts, clock_steps, goal_m, dynamics
        )
        self._near_misses.mark_near_misses(
            table.vehicles,
            table.distance_histories_m,
            rows,
            starts_m,
            motion.distances_m,
            clock_steps,
        )
        finished_indices = (vehicles["status"] != Status.DRIVING.value).nonzero()[0]
        self._backend.remove_vehicles(select_vehicles(vehicles, finished_indices))
        return outcomes

    def _compute_rewards(self, outcomes: DecisionOutcomes) -> tuple[Floats, Floats | None]:
        """Update the active vehicles' returns; return the learners' rewards and shaping rewards."""
        events = Happenings(
            outcomes.vehicles, outcomes.elapsed_s, outcomes.advanced_m, self.task.roads
        )
        rewards = self.task.rewards.compute_rewards(
            events, self.table.returns, self.table.active_rows
        )
        rows, shaping = outcomes.learner_indices, self.task.shaping
        shaping_rewards = shaping.predict_rewards(events).take(rows, axis=0) if shaping else None
        return rewards.take(rows, axis=0), shaping_rewards

    def _observe_next_decision(self) -> Observation:
        """Assign paths to departing vehicles, insert waiting vehicles, and observe the result."""
        options = self._departures.enqueue_due_vehicles()
        if options and self._select_paths:
            self._departures.assign_paths(self._select_paths(options))
        rows, vehicles = self._departures.insert_waiting_vehicles()
        return self._observations.build_observation(rows, vehicles, self.step_count)

    def _replace_finished_episodes(self) -> dict[int, EpisodeRecord]:
        worlds = [world for world in self.table.find_idle_worlds() if world in self.episodes]
        records = {world: self._finish_episode(world) for world in worlds}
        for world, record in records.items():
            if self._get_next_episode and (episode := self._get_next_episode(record)):
                self._start_episode(world, episode)
        return records

    def _start_episode(self, world: int, episode: Episode) -> None:
        self.episodes[world] = episode
        self._clock.steps[world] = 0
        self.table.add_episode(world, episode)
        self._trajectories.start_episode(world, episode.trajectory_duration_s)
        self._observations.model.reset(world, episode.create_rng(OBSERVATION_RNG))
        self._commands.start_episode(world, episode)

    def _finish_episode(self, world: int) -> EpisodeRecord:
        episode = self.episodes.pop(world)
        vehicles, returns, filter_counts = self.table.pop_episode(world)
        first_id = vehicles["id"][0] if len(vehicles) else 0
        trajectory = self._trajectories.pop_trajectory(world, first_id)
        events = self._backend.pop_event_counts()
        apply_late_collisions(self._backend, self.task, vehicles, returns)
        return build_episode_record(
            self.task, episode, vehicles, returns, filter_counts, trajectory, events
        )
