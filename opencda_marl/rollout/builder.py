"""Accumulates the bridge's steps into rollouts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opencda_marl.learners.storage.rollout import (
    TERMINAL,
    Extras,
    PathTransitions,
    Rollout,
    concatenate_extras,
)
from sim_bridge.arrays import Bools, Floats, Ints
from sim_bridge.rewards.model import split_team_rewards
from sim_bridge.simulation.bridge import StepResult
from sim_bridge.types import Observation, PathOptions
from sim_bridge.vehicles import Status


class _Transitions(NamedTuple):
    """The speed transitions of one step, with one row for each action."""

    actions: Floats
    executed_actions: Floats
    log_probs: Floats
    own_rewards: Floats
    team_rewards: Floats
    has_collided: Bools


@dataclass
class _PathTransition:
    """One vehicle's path transition. It is pending until the vehicle enters or times out."""

    options: PathOptions
    choice: int
    log_prob: float
    reward_shares: Floats  # (2, K): the discounted own and team rewards while waiting.
    wait_count: int = 0
    successor: int = TERMINAL


class RolloutBuilder:
    """With `team_mean`, a reward is split into the own and the team share of the world's mean.

    `gamma` discounts the rewards that a vehicle receives between its path choice and its entry.
    """

    def __init__(self, team_mean: bool, gamma: float) -> None:
        self._team_mean = team_mean
        self._gamma = gamma
        self._pending_paths: dict[int, _PathTransition] = {}  # By vehicle id.
        self._clear_steps()

    def _clear_steps(self) -> None:
        self.transition_count = 0  # Of speed transitions.
        self._observations: list[Observation] = []
        self._final_observations: list[Observation] = []
        self._transitions: list[_Transitions] = []
        self._extras: list[Extras] = []
        self._completed_paths: list[_PathTransition] = []

    @property
    def decision_count(self) -> int:
        return self.transition_count + len(self._completed_paths)

    def add_path_choices(self, options: PathOptions, choices: Ints, log_probs: Floats) -> None:
        objective_count = options.preferences.shape[1]
        for row, vehicle_id in enumerate(options.ids.tolist()):
            self._pending_paths[vehicle_id] = _PathTransition(
                options=options.select_rows(np.array([row])),
                choice=int(choices[row]),
                log_prob=float(log_probs[row]),
                reward_shares=np.zeros((2, objective_count)),
            )

    def add_step(
        self,
        observation: Observation,
        actions: Floats,
        log_probs: Floats,
        result: StepResult,
        extras: Extras | None = None,
    ) -> None:
        """Record that `actions`, taken on `observation`, led to `result`."""
        own_rewards, team_rewards = result.rewards, np.zeros_like(result.rewards)
        if self._team_mean:
            own_rewards, team_rewards = split_team_rewards(result.rewards, result.worlds)
        if (shaping_rewards := result.shaping_rewards) is not None:
            if self._team_mean:
                shaping_rewards, _ = split_team_rewards(shaping_rewards, result.worlds)
            own_rewards = own_rewards + shaping_rewards
        self._update_pending_paths(observation, result, own_rewards, team_rewards)
        rows = result.acted_rows
        self._observations.append(observation)
        self._extras.append(extras or {})
        self._transitions.append(
            _Transitions(
                actions=actions,
                executed_actions=result.executed_actions,
                log_probs=log_probs,
                own_rewards=own_rewards[rows],
                team_rewards=team_rewards[rows],
                has_collided=result.status[rows] == Status.COLLISION.value,
            )
        )
        if result.final_observation is not None:
            self._final_observations.append(result.final_observation)
        self.transition_count += len(actions)

    def pop_rollout(self, next_observation: Observation) -> Rollout:
        """Return the steps added since the last call. `next_observation` follows the last one."""
        observations = Observation.from_batches(
            [*self._observations, *self._final_observations, next_observation]
        )
        transitions = _Transitions(*map(np.concatenate, zip(*self._transitions, strict=True)))
        rollout = Rollout(
            observations=observations,
            source=np.arange(self.transition_count),
            successor=_find_successors(observations.ids)[: self.transition_count],
            actions=transitions.actions,
            executed_actions=transitions.executed_actions,
            log_probs=transitions.log_probs,
            own_rewards=transitions.own_rewards,
            team_rewards=transitions.team_rewards,
            paths=_stack_path_transitions(self._completed_paths) if self._completed_paths else None,
            crashed=np.flatnonzero(transitions.has_collided),
            extras=concatenate_extras(self._extras),
        )
        self._clear_steps()
        return rollout

    def _update_pending_paths(
        self,
        observation: Observation,
        result: StepResult,
        own_rewards: Floats,
        team_rewards: Floats,
    ) -> None:
        """Complete a path transition when its vehicle enters or times out, or add its reward."""
        for vehicle_id, path in list(self._pending_paths.items()):
            if len(observed_rows := np.flatnonzero(observation.ids == vehicle_id)):
                path.successor = self.transition_count + int(observed_rows[0])
                self._completed_paths.append(self._pending_paths.pop(vehicle_id))
            # A vehicle that selected its path at the end of this step is not in `result` yet.
            elif len(result_rows := np.flatnonzero(result.ids == vehicle_id)):
                row = result_rows[0]
                rewards = np.array([own_rewards[row], team_rewards[row]])
                path.reward_shares += self._gamma**path.wait_count * rewards
                path.wait_count += 1
                if result.status[row] == Status.TIMEOUT:
                    self._completed_paths.append(self._pending_paths.pop(vehicle_id))


def _find_successors(ids: Ints) -> Ints:
    """For each row, return the next row with the same id, or TERMINAL if there is none."""
    order = np.argsort(ids, kind="stable")
    has_successor = ids[order[1:]] == ids[order[:-1]]
    successors = np.full(len(order), TERMINAL)
    successors[order[:-1][has_successor]] = order[1:][has_successor]
    return successors


def _stack_path_transitions(paths: list[_PathTransition]) -> PathTransitions:
    return PathTransitions(
        options=PathOptions.from_batches([path.options for path in paths]),
        choices=np.array([path.choice for path in paths]),
        log_probs=np.array([path.log_prob for path in paths], dtype=np.float32),
        reward_shares=np.array([path.reward_shares for path in paths]),
        wait_decisions=np.array([path.wait_count for path in paths]),
        successor=np.array([path.successor for path in paths]),
    )
