"""An intersection with one agent for each approach (arm), as a PettingZoo ParallelEnv."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from opencda_marl.config.schema import Profile
from opencda_marl.envs.spaces import SharedSpacesEnv
from opencda_marl.rollout.assembly import open_simulation
from sim_bridge.arrays import Floats, Ints, Records
from sim_bridge.drivers.approaches import ACTIONS, SITUATIONS, ApproachController
from sim_bridge.dynamics.kinematics import compute_times_to_goal
from sim_bridge.observations.base import ObservationArrays, ObservationModel
from sim_bridge.rewards import Happenings
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.simulation.commands import convert_speeds_to_actions
from sim_bridge.simulation.records import EpisodeRecord
from sim_bridge.task import ObservationSpec
from sim_bridge.traffic.schedule import Stream
from sim_bridge.vehicles import Status, select_vehicles

AgentDict = dict[str, Any]

# The probability that the potential assigns to a collision of a leader on a collision course.
_COLLISION_PROBABILITY = 0.5


class _EmptyObservationModel(ObservationModel):
    """Avoids computing the standard observation, which the tabular agents do not use."""

    def observe(self, vehicles: Records, neighbour_count: int) -> ObservationArrays:
        vehicle_count = len(vehicles)
        state = np.empty((vehicle_count, 0), np.float32)
        context = np.empty((vehicle_count, 0, 0), np.float32)
        lengths = np.zeros(vehicle_count, np.int64)
        neighbour_rows = np.empty((vehicle_count, 0), np.int64)
        return ObservationArrays(state, context, lengths, neighbour_rows)


_EMPTY_OBSERVATION = ObservationSpec(
    name="empty",
    create_model=lambda roads, clock: _EmptyObservationModel(roads, clock, None),
    state_width=0,
    context_width=0,
    neighbour_count=0,
    appends_preference=False,
)


class ApproachEnv(SharedSpacesEnv):
    """An agent observes the situation of its approach's leading vehicle, and selects go or yield.

    Its reward is the sum over the approach's vehicles of

        preference . (reward + potential(s') - potential(s))

    where the potential is the vehicle's expected remaining reward. This shaping changes a trip's
    return only by a constant. It penalises delay and collision risk at the step that causes them,
    and cancels the arrival reward, which comes long after the agent's last action for the vehicle.
    """

    # PettingZoo prescribes a mutable class attribute.
    metadata = {"name": "pcma_approaches_v0", "render_modes": []}  # noqa: RUF012

    def __init__(self, profile: Profile) -> None:
        task, self.traffic, self.backend = open_simulation(profile)
        self.task = replace(task, observation=_EMPTY_OBSERVATION)
        agents = [arm.name for arm in self.task.roads.arms]
        super().__init__(
            agents,
            spaces.Discrete(len(SITUATIONS)),
            spaces.Discrete(len(ACTIONS)),
            state_space=spaces.MultiDiscrete([len(SITUATIONS)] * len(agents)),
        )
        # One space object for each agent, so that seeding one does not seed the others.
        self.action_spaces = {agent: spaces.Discrete(len(ACTIONS)) for agent in agents}
        self.record: EpisodeRecord | None = None  # Of the last finished episode.
        self._next_episode_number = 0

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[AgentDict, AgentDict]:
        """Start the next training episode; with a `seed`, episode 0 of that seed's traffic."""
        if seed is not None:
            self.traffic.seed = seed
            self._next_episode_number = 0
        observations = self.start_episode(Stream.TRAINING, self._next_episode_number)
        self._next_episode_number += 1
        return observations, {agent: {} for agent in self.agents}

    def start_episode(
        self, stream: Stream, number: int, trajectory_duration_s: float = 0.0
    ) -> AgentDict:
        """Start episode `number` of `stream`, and return the first observations."""
        episode = self.traffic.generate_episode(stream, number)
        episode = replace(episode, trajectory_duration_s=trajectory_duration_s)
        # In a new bridge, vehicle ids are indices into the schedule and the vehicle table.
        self.bridge = Bridge(self.task, self.backend, [episode])
        self._controller = ApproachController(self.task.roads)
        self._preferences = episode.preferences
        self.agents = list(self.possible_agents)
        return self._update_state()

    def step(
        self, actions: AgentDict
    ) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        agents = self.possible_agents
        is_yielding = np.array([ACTIONS[actions[agent]] == "yield" for agent in agents])
        vehicles = self._driving_vehicles
        speeds_mps = self._controller.compute_target_speeds(vehicles, self._leaders, is_yielding)
        # Read before the step, because the step that ends the episode empties the table.
        paths = self.bridge.table.vehicles["path"]
        previous_potentials = self._potentials

        result = self.bridge.step(convert_speeds_to_actions(vehicles, speeds_mps, self.task.roads))
        observations = self._update_state()

        ids = result.ids
        shaped_rewards = result.rewards + self._potentials[ids] - previous_potentials[ids]
        scalar_rewards = (shaped_rewards * self._preferences[ids]).sum(axis=1)
        arms = self._controller.entry_arm_by_path[paths[ids]]
        reward_by_arm = np.bincount(arms, weights=scalar_rewards, minlength=len(agents))
        rewards = dict(zip(agents, reward_by_arm.tolist(), strict=True))

        if result.finished_episodes:
            self.record = result.finished_episodes[0]
            self.agents = []
        terminations = dict.fromkeys(agents, not self.agents)
        truncations = dict.fromkeys(agents, False)
        return observations, rewards, terminations, truncations, {agent: {} for agent in agents}

    def state(self) -> Ints:
        """Return the observation of each of `possible_agents`."""
        return np.array(self._leaders.situations)

    def close(self) -> None:
        self.backend.close()

    def _update_state(self) -> AgentDict:
        """Recompute the leaders and the potentials from the bridge, and return the observations."""
        driving_rows, self._driving_vehicles = self.bridge.table.select_driving()
        self._leaders = leaders = self._controller.classify_leaders(self._driving_vehicles)
        at_risk_rows = driving_rows[leaders.rows[leaders.on_collision_course]]
        self._potentials = self._compute_potentials(self.bridge.table.vehicles, at_risk_rows)
        return dict(zip(self.possible_agents, leaders.situations, strict=True))

    def _compute_potentials(self, all_vehicles: Records, at_risk_rows: Ints) -> Floats:
        """Return (vehicle_count, K) expected remaining rewards; zero for an inactive vehicle.

        An active vehicle is assumed to arrive alone at full throttle. One in `at_risk_rows`
        collides immediately instead, with `_COLLISION_PROBABILITY`.
        """
        roads = self.task.roads
        status = all_vehicles["status"]
        is_active = (status == Status.WAITING.value) | (status == Status.DRIVING.value)
        active_rows = np.flatnonzero(is_active)

        # One hypothetical outcome for each row: first all arrivals, then all collisions.
        outcomes = select_vehicles(all_vehicles, np.concatenate([active_rows, at_risk_rows]))
        is_arrival = np.arange(len(outcomes)) < len(active_rows)
        is_waiting = outcomes["status"] == Status.WAITING.value
        outcomes["speed_mps"][is_waiting] = roads.entry_speed_mps[outcomes["path"][is_waiting]]
        outcomes["accel_mps2"] = 0.0
        outcomes["status"] = np.where(is_arrival, Status.SUCCESS.value, Status.COLLISION.value)
        remaining_s = is_arrival * compute_times_to_goal(outcomes, roads.tables)
        remaining_m = is_arrival * (roads.tables.goal_m[outcomes["path"]] - outcomes["distance_m"])
        happenings = Happenings(outcomes, remaining_s, remaining_m, roads)
        outcome_rewards = self.task.rewards.predict_rewards(happenings)

        potentials = np.zeros_like(self._preferences)
        potentials[active_rows] = outcome_rewards[is_arrival]
        collision_changes = outcome_rewards[~is_arrival] - potentials[at_risk_rows]
        potentials[at_risk_rows] += _COLLISION_PROBABILITY * collision_changes
        return potentials
