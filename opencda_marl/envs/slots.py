"""A wrapper that gives the environment a constant set of agents, for libraries that need one."""

from typing import Any

import numpy as np
from gymnasium import spaces

from opencda_marl.envs.global_state import build_state_space
from opencda_marl.envs.parallel import AgentDict, EnvStep, TrafficEnv
from opencda_marl.envs.spaces import SharedSpacesEnv
from sim_bridge.arrays import Floats
from sim_bridge.errors import RunError


class _LookupOnlyInfo(dict[str, Any]):
    """An info dict of `reset` that supports lookups but is empty when iterated.

    Third-party wrappers iterate over these infos. TorchRL derives a fixed tensor schema from their
    items, which the string values and the optional `outcome` of later infos violate; if there are
    no items, it ignores infos. SuperSuit merges them over the infos of the episode's last step.
    """

    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries = entries

    def __missing__(self, key: str) -> Any:
        return self._entries[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self._entries

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - this is `get` itself


class FixedSlots(SharedSpacesEnv):
    """Assigns the vehicles of `env` to a fixed number of agents (slots) that last a whole episode.

    Each observation has one extra entry at the end, which is 1 if the slot's next action is applied
    to a vehicle; `info["active"]` has the same value. In the step in which a vehicle's trip ends,
    its slot returns the final observation and `info["outcome"]`, and is not reassigned.

    Args:
        env: The environment to wrap.
        slots: The number of slots.
        overflow_action: The action of any vehicle that has no slot yet. If it is None, `reset` and
            `step` raise `RunError` when there are too few free slots.
    """

    metadata = {"name": "pcma_traffic_slots_v0", "render_modes": []}  # noqa: RUF012 - PettingZoo API

    def __init__(self, env: TrafficEnv, slots: int = 128, overflow_action: Any = None) -> None:
        self.env = env
        self._overflow_action = overflow_action
        self._vehicle_by_slot: dict[str, str] = {}
        self.state_columns = env.state_columns
        self._row_by_vehicle = {vehicle: row for row, vehicle in enumerate(env.possible_agents)}
        shares = env.profile.agents.population
        has_other_drivers = any(share for name, share in shares.items() if name != "learning")
        can_lack_slot = has_other_drivers or overflow_action is not None
        self._state_row_count = 2 * slots if can_lack_slot else slots
        first_vehicle = env.possible_agents[0]
        super().__init__(
            [f"slot_{index}" for index in range(slots)],
            spaces.Box(-np.inf, np.inf, (env.layout.width + 1,), np.float32),
            env.action_space(first_vehicle),
            build_state_space(self._state_row_count, self.state_columns),
            reward_shape=env.reward_space(first_vehicle).shape,
        )

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[AgentDict, AgentDict]:
        self._vehicle_by_slot = {}
        self.agents = list(self.possible_agents)
        observations, infos = self._assign_slots(*self.env.reset(seed, options))
        return observations, {slot: _LookupOnlyInfo(info) for slot, info in infos.items()}

    def step(self, actions: AgentDict) -> EnvStep:
        if not self.agents:
            return {}, {}, {}, {}, {}
        vehicle_actions = dict.fromkeys(self.env.agents, self._overflow_action)
        for slot, vehicle in self._vehicle_by_slot.items():
            vehicle_actions[vehicle] = actions[slot]
        vehicle_observations, vehicle_rewards, _, _, vehicle_infos = self.env.step(vehicle_actions)
        zero_reward = 0 * next(iter(vehicle_rewards.values()))  # A scalar or a vector.
        rewards = dict.fromkeys(self.agents, zero_reward)
        for slot, vehicle in self._vehicle_by_slot.items():
            rewards[slot] = vehicle_rewards[vehicle]
        observations, infos = self._assign_slots(vehicle_observations, vehicle_infos)
        is_episode_over = not self.env.agents
        terminations = dict.fromkeys(self.agents, is_episode_over)
        truncations = dict.fromkeys(self.agents, False)
        if is_episode_over:
            self.agents = []
        return observations, rewards, terminations, truncations, infos

    def state(self) -> Floats:
        """Return the global state: a row of `state_columns` for each slot, flat.

        If a vehicle can be without a slot, the same number of rows follows for those vehicles, in
        order of departure. Any that do not fit are omitted.
        """
        column_count, slot_count = len(self.state_columns), len(self.possible_agents)
        vehicle_rows = self.env.state().reshape(-1, column_count)
        is_unassigned = vehicle_rows[:, self.state_columns.index("present")] == 1
        rows = np.zeros((self._state_row_count, column_count), np.float32)
        for index, slot in enumerate(self.possible_agents):
            if slot in self._vehicle_by_slot:
                vehicle_row = self._row_by_vehicle[self._vehicle_by_slot[slot]]
                rows[index] = vehicle_rows[vehicle_row]
                is_unassigned[vehicle_row] = False
        unassigned_rows = vehicle_rows[is_unassigned][: len(rows) - slot_count]
        rows[slot_count : slot_count + len(unassigned_rows)] = unassigned_rows
        return rows.ravel()

    def close(self) -> None:
        self.agents = []
        self.env.close()

    def _assign_slots(
        self, vehicle_observations: AgentDict, vehicle_infos: AgentDict
    ) -> tuple[AgentDict, AgentDict]:
        """Give free slots to new vehicles, and return the observations and infos by slot."""
        assigned_vehicles = set(self._vehicle_by_slot.values())
        new_vehicles = [vehicle for vehicle in self.env.agents if vehicle not in assigned_vehicles]
        free_slots = [slot for slot in self.possible_agents if slot not in self._vehicle_by_slot]
        if len(new_vehicles) > len(free_slots) and self._overflow_action is None:
            raise RunError(
                f"{len(assigned_vehicles) + len(new_vehicles)} vehicles need a slot, but `slots` "
                f"is {len(self.possible_agents)}; increase `slots`, or set `overflow_action`"
            )
        # This includes the vehicles that finished in this step, whose slots are then released.
        assignment = self._vehicle_by_slot | dict(zip(free_slots, new_vehicles, strict=False))
        active_vehicles = set(self.env.agents)
        self._vehicle_by_slot = {
            slot: vehicle for slot, vehicle in assignment.items() if vehicle in active_vehicles
        }
        rows = np.zeros((len(self.possible_agents), self.env.layout.width + 1), np.float32)
        observations = dict(zip(self.possible_agents, rows, strict=True))
        infos: AgentDict = {
            slot: {"active": slot in self._vehicle_by_slot} for slot in observations
        }
        for slot, vehicle in assignment.items():
            observations[slot][:-1] = vehicle_observations[vehicle]
            observations[slot][-1] = vehicle in active_vehicles
            infos[slot] |= {"vehicle": vehicle} | vehicle_infos[vehicle]
        return observations, infos
