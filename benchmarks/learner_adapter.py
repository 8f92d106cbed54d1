"""Trains a built-in learner on a `ReferenceTask`, by presenting each agent as a vehicle."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from reference_tasks import ActionFunction, ReferenceTask

from opencda_marl.api.learners import LEARNERS
from opencda_marl.api.registry import load_implementation
from opencda_marl.learners.contract import Learner, Policy
from opencda_marl.learners.factory import seed_torch
from opencda_marl.learners.storage.rollout import Rollout, concatenate_extras
from opencda_marl.learners.types import Problem
from sim_bridge.arrays import Floats
from sim_bridge.types import NO_ROW, Observation


def build_task_learner(task: ReferenceTask, algorithm: str, values: dict[str, Any]) -> Learner:
    """`values` are the keys of a profile's block `MARL.<algorithm>`."""
    entry = LEARNERS[algorithm]
    settings = entry.settings(**values)
    problem = Problem(
        state_dim=task.state_dim,
        context_dim=1,
        objectives=task.objective_count,
        vector_rewards=entry.vector_rewards and settings.has_vector_critic,
        action_dim=task.action_dim,
        initial_action=0.0,
    )
    return load_implementation(entry.implementation)(problem, settings)


def build_observation(task: ReferenceTask, states: Floats, step: int, episode: int) -> Observation:
    """Return one row for each agent, with equal preference weights and no neighbours."""
    row_count = len(states) * task.agent_count
    return Observation(
        ids=episode * row_count + np.arange(row_count),
        state=states.reshape(row_count, -1).astype(np.float32),
        context=np.zeros((row_count, 1, 1), np.float32),
        lengths=np.zeros(row_count, np.int64),
        preferences=np.full(
            (row_count, task.objective_count), 1 / task.objective_count, np.float32
        ),
        groups=np.zeros(row_count, np.int64),
        team_sizes=np.full(row_count, task.agent_count),
        decisions_left=np.zeros(row_count, np.float32),
        worlds=np.arange(row_count) // task.agent_count,
        steps=np.full(row_count, step),
        neighbour_rows=np.full((row_count, 1), NO_ROW),
        leader_rows=np.full(row_count, NO_ROW),
    )


def compute_greedy_actions(task: ReferenceTask, policy: Policy, states: Floats) -> Floats:
    actions, _ = policy.compute_actions(build_observation(task, states, 0, 0), explore=False)
    return actions.reshape(len(states), task.agent_count, task.action_dim)


class TaskCollector:
    """Collects rollouts, in which each agent's two reward parts sum to

        team reward + guidance_weight * its guiding rewards

    The first part, `own_rewards`, is the guiding rewards, which `pcma` reads separately.
    """

    def __init__(self, task: ReferenceTask, guidance_weight: float) -> None:
        self._task = task
        self._guidance_weight = guidance_weight
        self.step_count = 0  # Of each world.

    def collect_rollout(self, policy: Policy, max_step_count: int) -> Rollout:
        """Step all worlds `max_step_count` times, or until their episodes time out."""
        task = self._task
        episode, episode_step = divmod(self.step_count, task.horizon)
        if episode_step == 0:
            self._states = task.reset_worlds()
        observations = [build_observation(task, self._states, self.step_count, episode)]
        transitions, step_extras = [], []
        for _ in range(min(max_step_count, task.horizon - episode_step)):
            actions, log_probs, extras = policy.compute_outputs(observations[-1], explore=True)
            step_extras.append(extras)
            self._states, rewards, guiding_rewards = task.step_worlds(
                actions.clip(-1, 1).reshape(task.world_count, task.agent_count, -1)
            )
            self.step_count += 1
            observations.append(build_observation(task, self._states, self.step_count, episode))
            own_rewards = np.zeros((len(actions), task.objective_count), np.float32)
            if guiding_rewards is not None:
                own_rewards[:] = guiding_rewards.reshape(own_rewards.shape)
            team_rewards = rewards.repeat(task.agent_count)[:, None].astype(np.float32)
            team_rewards = team_rewards + (self._guidance_weight - 1) * own_rewards
            transitions.append((actions, log_probs, own_rewards, team_rewards))

        actions, log_probs, own_rewards, team_rewards = map(
            np.concatenate, zip(*transitions, strict=True)
        )
        source = np.arange(len(actions))
        return Rollout(
            observations=Observation.from_batches(observations),
            source=source,
            successor=source + task.world_count * task.agent_count,
            actions=actions,
            executed_actions=actions,  # Unclipped, as the bridge reports them.
            log_probs=log_probs,
            own_rewards=own_rewards,
            team_rewards=team_rewards,
            extras=concatenate_extras(step_extras),
        )


def train_learner(
    task: ReferenceTask,
    algorithm: str,
    values: dict[str, Any],
    seed: int,
    step_count: int,
    evaluation_count: int,
    guidance_weight: float = 0.0,
) -> Iterator[tuple[int, ActionFunction]]:
    """Yield the steps so far and the deterministic policy, at `evaluation_count` even intervals.

    A step is one transition of one world. A rollout ends early when the episodes time out.
    """
    interval, remainder = divmod(step_count, evaluation_count * task.world_count)
    if remainder:
        raise ValueError(
            f"step_count ({step_count}) must be a multiple of evaluation_count "
            f"({evaluation_count}) times world_count ({task.world_count})"
        )
    seed_torch(seed)
    learner = build_task_learner(task, algorithm, values)
    collector = TaskCollector(task, guidance_weight)
    row_count = task.world_count * task.agent_count
    rollout_steps = max(learner.settings.rollout_decisions // row_count, 1)
    for last_step in range(interval, interval * evaluation_count + 1, interval):
        while (remaining_steps := last_step - collector.step_count) > 0:
            progress = collector.step_count * task.world_count / step_count
            rollout = collector.collect_rollout(learner.policy, min(rollout_steps, remaining_steps))
            learner.learn(rollout, progress)
        steps = collector.step_count * task.world_count
        yield steps, partial(compute_greedy_actions, task, learner.policy)
