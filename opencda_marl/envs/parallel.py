"""A PettingZoo `ParallelEnv` in which each learning vehicle is an agent."""

import weakref
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from opencda_marl.config.loader import is_stored_profile, load_profile, load_profile_dict
from opencda_marl.config.schema import Profile
from opencda_marl.envs.global_state import StateEncoder, build_state_space
from opencda_marl.envs.layout import SpaceLayout
from opencda_marl.envs.spaces import SharedSpacesEnv
from opencda_marl.rollout.assembly import Simulation, open_simulation
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from sim_bridge.arrays import Floats, Ints
from sim_bridge.errors import InputError, RunError
from sim_bridge.rewards.model import split_team_rewards
from sim_bridge.simulation.bridge import Bridge, StepResult
from sim_bridge.simulation.path_action_bridge import PathActionBridge
from sim_bridge.simulation.records import OUTCOMES
from sim_bridge.traffic.manager import Episode
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import PathOptions
from sim_bridge.vehicles import LEARNING, Status

AgentDict = dict[str, Any]
# Observations, rewards, terminations, truncations and infos, each by agent name.
EnvStep = tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]

_MAX_EMPTY_EPISODES = 10_000
_OUTCOME_NAMES = {outcome.value: outcome.name.lower() for outcome in OUTCOMES}
# Attributes that depend on the open simulator. A copy rebuilds them when it is first used.
_SIMULATOR_ATTRIBUTES = ("_simulation", "_bridge", "_state_encoder")


def parallel_env(
    profile: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    vector_rewards: bool = False,
    gui: bool = False,
    trust_plugins: bool = False,
) -> "TrafficEnv":
    """Create the environment of a profile.

    Args:
        profile: The name of a shipped profile, or the path of a YAML file.
        overrides: Maps dotted settings keys to values, as `--set` does.
        vector_rewards: Return one reward per objective, instead of their weighted sum.
        gui: Show the simulator's window.
        trust_plugins: Allow the plug-ins of a stored run's `profile.yaml` to execute.
    """
    trust_plugins = trust_plugins or not is_stored_profile(profile)
    if gui:
        overrides = {**(overrides or {}), "gui": True}
    return TrafficEnv(load_profile(profile, overrides, trust_plugins=trust_plugins), vector_rewards)


class TrafficEnv(SharedSpacesEnv):
    """Simulates one world. A vehicle is an agent from its scheduled departure to its outcome.

    Steps without agents are skipped, so `agents` is empty only when the episode is over. `summary`
    then holds the episode's results.

    A pickled or copied environment opens its own simulator on first use. If it was copied during
    an episode, its first `step` replays that episode's actions to reach the same state.
    """

    metadata = {"name": "pcma_traffic_v0", "render_modes": []}  # noqa: RUF012 - PettingZoo API

    def __init__(self, profile: Profile, vector_rewards: bool = False) -> None:
        if not profile.agents.has_learning_vehicles:
            raise InputError(f"{profile.name} has no learning vehicles in agents.population")
        if profile.agents.precedence == "learned":
            raise InputError(
                f"{profile.name} has agents.precedence: learned, but the environment's action has "
                "no yield request; set entry_order or preference"
            )
        self.profile = profile
        self.vector_rewards = vector_rewards
        self.summary: dict[str, Any] | None = None
        self._seed = profile.seed
        task, traffic, _ = self._simulation
        self._summariser = EpisodeSummariser(profile)
        self._uses_team_mean = profile.MARL.effective_reward_aggregation == "team_mean"
        self._next_episode_index: Counter[Stream] = Counter()
        self.layout = SpaceLayout(profile, task.roads.candidate_paths.shape[1])
        self.state_columns = self._state_encoder.columns
        max_vehicle_count = traffic.compute_max_vehicle_count()
        super().__init__(
            [f"vehicle_{index}" for index in range(max_vehicle_count)],
            self.layout.build_observation_space(),
            self.layout.build_action_space(),
            build_state_space(max_vehicle_count, self.state_columns),
            reward_shape=(len(self._summariser.objective_names),) if vector_rewards else (),
        )

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[AgentDict, AgentDict]:
        """Start the next training episode or, if `seed` is given, episode 0 of that seed.

        `options` may select another `stream` for this episode only, and an `episode` index.
        """
        stream = self._select_stream(seed, options or {})
        traffic = self._simulation.traffic
        traffic.seed = self._seed
        for _ in range(_MAX_EMPTY_EPISODES):
            episode = traffic.generate_episode(stream, self._next_episode_index[stream])
            self._next_episode_index[stream] += 1
            if (episode.vehicles["controller"] == LEARNING).any():
                observations = self._start_episode(episode)
                return observations, {agent: {} for agent in observations}
        raise InputError(
            f"the demand is too low: {_MAX_EMPTY_EPISODES:,} consecutive episodes have no learning "
            f"vehicle; increase scenario.demand_vph or agents.population.learning"
        )

    def step(self, actions: AgentDict) -> EnvStep:
        """Simulate one decision interval. `actions` maps each of `agents` to its action."""
        if not self.agents:
            return {}, {}, {}, {}, {}
        if not hasattr(self, "_bridge"):
            self._replay_episode()
        path_actions = None
        if options := self._get_path_options():
            departing_actions = self._select_actions(options.ids.tolist(), actions)
            path_actions = self.layout.decode_path_actions(departing_actions, options)
        self._insert_vehicles(path_actions)
        driving_actions = self._select_actions(self._driving_ids, actions)
        speed_actions = self.layout.decode_speed_actions(driving_actions)
        result = self._step_bridge(speed_actions)
        self._action_log.append((path_actions, speed_actions))
        return self._convert_step_result(result, self._advance_to_next_agents())

    def state(self) -> Floats:
        """Return the global state: a row of `state_columns` for each of `possible_agents`, flat.

        It includes the vehicles that do not learn. Rows of vehicles that are absent are zero.
        """
        rows = np.zeros((len(self.possible_agents), len(self.state_columns)), np.float32)
        if self.agents:
            if not hasattr(self, "_bridge"):
                self._replay_episode()
            table = self._bridge.table
            vehicles = table.copy_rows(table.active_rows)
            steps_per_decision = self._simulation.task.roads.dynamics.steps_per_decision
            rows[vehicles["id"]] = self._state_encoder.encode_vehicles(
                vehicles,
                table.preferences[table.active_rows],
                clock_step=self._bridge.step_count * steps_per_decision,
            )
        return rows.ravel()

    def close(self) -> None:
        self.agents = []
        if "_simulation" in vars(self):
            self._simulation.backend.close()

    def __getstate__(self) -> dict[str, Any]:
        state = {
            key: value for key, value in vars(self).items() if key not in _SIMULATOR_ATTRIBUTES
        }
        # The profile's class is generated at run time, so pickle cannot refer to it by name.
        state["profile"] = self.profile.to_dict()
        state["_next_episode_index"] = self._next_episode_index.copy()
        if self.agents:
            state["_action_log"] = self._action_log.copy()
            if hasattr(self, "_bridge"):
                state["_expected_distances_m"] = self._bridge.table.vehicles["distance_m"].copy()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, profile=load_profile_dict(state["profile"]))

    @cached_property
    def _simulation(self) -> Simulation:
        simulation = open_simulation(self.profile)
        weakref.finalize(self, simulation.backend.close)
        return simulation

    @cached_property
    def _state_encoder(self) -> StateEncoder:
        return StateEncoder(self._simulation.task.roads, self._summariser.objective_names)

    def _select_stream(self, seed: int | None, options: dict[str, Any]) -> Stream:
        """Apply the arguments of `reset` to the seed and the episode indices."""
        if seed is not None:
            _check_non_negative_integer("seed", seed)
            self._seed = seed
            self._next_episode_index = Counter()
        stream_name = str(options.get("stream", "training"))
        stream = Stream.__members__.get(stream_name.upper())
        if stream is None:
            raise InputError(
                f"stream must be training, validation or evaluation, not {stream_name!r}"
            )
        episode_index = options.get("episode", self._next_episode_index[stream])
        _check_non_negative_integer("episode", episode_index)
        self._next_episode_index[stream] = int(episode_index)
        return stream

    def _start_episode(self, episode: Episode) -> AgentDict:
        self._episode = episode
        # The path and speed actions of each step, which a copy replays.
        self._action_log: list[tuple[Ints | None, Floats]] = []
        bridge_class = PathActionBridge if self.layout.has_path_action else Bridge
        # In a new bridge, vehicle ids are indices into the schedule.
        self._bridge = bridge_class(self._simulation.task, self._simulation.backend, [episode])
        return self._advance_to_next_agents()

    def _replay_episode(self) -> None:
        """Bring a copy's new simulator to the state at which the environment was copied."""
        action_log = self._action_log
        self._start_episode(self._episode)
        for path_actions, speed_actions in action_log:
            self._insert_vehicles(path_actions)
            if len(speed_actions) != len(self._driving_ids):
                break
            self._step_bridge(speed_actions)
            self._advance_to_next_agents()
        self._action_log = action_log
        expected_distances_m = self.__dict__.pop("_expected_distances_m")
        if not np.array_equal(self._bridge.table.vehicles["distance_m"], expected_distances_m):
            self.agents = []
            raise RunError(
                "this environment was copied during an episode, and replaying its actions gave a "
                "different state because its backend or a driver is not deterministic; call reset()"
            )

    def _select_actions(self, vehicle_ids: list[int], actions: AgentDict) -> list[Any]:
        try:
            return [actions[self.possible_agents[vehicle_id]] for vehicle_id in vehicle_ids]
        except KeyError as error:
            raise ValueError(f"actions has no entry for the agent {error}") from None

    def _get_path_options(self) -> PathOptions | None:
        return self._bridge.path_options if isinstance(self._bridge, PathActionBridge) else None

    def _insert_vehicles(self, path_actions: Ints | None) -> None:
        """With `learn_path`, apply `path_actions` and insert the waiting vehicles."""
        if isinstance(self._bridge, PathActionBridge):
            self._driving_ids = self._bridge.insert_vehicles(path_actions).tolist()

    def _step_bridge(self, speed_actions: Floats) -> StepResult:
        result = self._bridge.step(speed_actions)
        if result.finished_episodes:
            self.summary = self._summariser([result.finished_episodes[0]])
        return result

    def _advance_to_next_agents(self) -> AgentDict:
        """Skip any steps without agents, update `agents`, and return their observations."""
        bridge = self._bridge
        rows_by_id: dict[int, Floats] = {}
        while bridge.episodes and not rows_by_id:
            self._driving_ids = bridge.observation.ids.tolist()
            rows = self.layout.encode_observations(bridge.observation)
            rows_by_id = dict(zip(self._driving_ids, rows, strict=True))
            for vehicle_id in bridge.table.list_waiting_learners().tolist():
                rows_by_id[vehicle_id] = np.zeros(self.layout.width, np.float32)
            if options := self._get_path_options():
                rows = self.layout.encode_path_options(options)
                rows_by_id.update(zip(options.ids.tolist(), rows, strict=True))
            if not rows_by_id:
                self._insert_vehicles(None)
                self._step_bridge(np.zeros(0))
        observations = {
            self.possible_agents[vehicle_id]: rows_by_id[vehicle_id]
            for vehicle_id in sorted(rows_by_id)
        }
        self.agents = list(observations)
        return observations

    def _convert_step_result(self, result: StepResult, observations: AgentDict) -> EnvStep:
        """Return the result of `step`, adding the agents that just finished to `observations`."""
        stepped_agents = self._get_agent_names(result.ids)
        outcomes = {
            agent: status
            for agent, status in zip(stepped_agents, result.status.tolist(), strict=True)
            if status in _OUTCOME_NAMES
        }
        for agent in outcomes:
            observations[agent] = np.zeros(self.layout.width, np.float32)
        if final_observation := result.final_observation:  # For bootstrapping after a timeout.
            rows = self.layout.encode_observations(final_observation)
            observations.update(
                zip(self._get_agent_names(final_observation.ids), rows, strict=True)
            )

        step_rewards = self._compute_rewards(result)
        rewards = dict.fromkeys(observations, 0 * step_rewards[0])  # New agents get zero.
        rewards.update(zip(stepped_agents, step_rewards, strict=True))

        terminations = dict.fromkeys(observations, False)
        truncations = terminations.copy()
        infos: AgentDict = {agent: {} for agent in observations}
        for agent, outcome in outcomes.items():
            truncations[agent] = outcome == Status.TIMEOUT
            terminations[agent] = not truncations[agent]
            infos[agent]["outcome"] = _OUTCOME_NAMES[outcome]
        if self._simulation.task.action_filter:
            acting_agents = self._get_agent_names(result.ids[result.acted_rows])
            for agent, action in zip(acting_agents, result.executed_actions.tolist(), strict=True):
                infos[agent]["executed_action"] = action
        return observations, rewards, terminations, truncations, infos

    def _compute_rewards(self, result: StepResult) -> list[Any]:
        """Return a float, or with `vector_rewards` a (K,) array, for each of `result.ids`."""
        reward_vectors = result.rewards
        if self._uses_team_mean:
            reward_vectors = np.add(*split_team_rewards(reward_vectors, result.worlds))
        if self.vector_rewards:
            return list(reward_vectors.astype(np.float32))
        return np.vecdot(reward_vectors, self._episode.preferences[result.ids]).tolist()

    def _get_agent_names(self, vehicle_ids: Ints) -> list[str]:
        return [self.possible_agents[vehicle_id] for vehicle_id in vehicle_ids.tolist()]


def _check_non_negative_integer(name: str, value: object) -> None:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a non-negative integer, not {value!r}")
