"""Tasks without traffic, on which verification.py compares the learners with published results."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from sim_bridge.arrays import Bools, Floats

# Maps the states of `TaskStep` to the actions of `ReferenceTask.step_worlds`.
ActionFunction = Callable[[Floats], Floats]


class TaskStep(NamedTuple):
    states: Floats  # (world_count, agent_count, state_dim)
    # (world_count,) The reward that defines the task's score; all agents of a world share it.
    team_rewards: Floats
    # (world_count, agent_count, objective_count): each agent's guiding rewards, if there are any.
    guiding_rewards: Floats | None = None


class ReferenceTask(ABC):
    """`world_count` simultaneous episodes, which all time out after `horizon` steps."""

    agent_count: ClassVar[int]
    state_dim: ClassVar[int]
    action_dim: ClassVar[int]
    horizon: ClassVar[int]
    objective_count: ClassVar[int] = 1

    def __init__(self, world_count: int, rng: np.random.Generator) -> None:
        self.world_count = world_count
        self._rng = rng

    @abstractmethod
    def reset_worlds(self) -> Floats:
        """Start an episode in every world; return (world_count, agent_count, state_dim) states."""

    @abstractmethod
    def step_worlds(self, actions: Floats) -> TaskStep:
        """Apply (world_count, agent_count, action_dim) `actions`, which are within [-1, 1]."""

    def compute_metrics(self) -> dict[str, float]:
        """Return the means over worlds of the task's own metrics, at the end of an episode."""
        return {}

    def _draw_seed(self) -> int:
        return int(self._rng.integers(2**31))


class Pendulum(ReferenceTask):
    """Gymnasium's `Pendulum-v1`."""

    agent_count, state_dim, action_dim, horizon = 1, 3, 1, 200
    ENVIRONMENT_ID = "Pendulum-v1"
    _MAX_TORQUE = 2.0

    def __init__(self, world_count: int, rng: np.random.Generator) -> None:
        import gymnasium

        super().__init__(world_count, rng)
        self._environments = [gymnasium.make(self.ENVIRONMENT_ID) for _ in range(world_count)]

    def reset_worlds(self) -> Floats:
        states = [
            environment.reset(seed=self._draw_seed())[0] for environment in self._environments
        ]
        return np.array(states)[:, None]

    def step_worlds(self, actions: Floats) -> TaskStep:
        results = [
            environment.step(self._MAX_TORQUE * action[0])
            for environment, action in zip(self._environments, actions, strict=True)
        ]
        states, rewards, *_ = zip(*results, strict=True)
        return TaskStep(np.array(states)[:, None], np.array(rewards))


class SimpleSpread(ReferenceTask):
    """`simple_spread_v3` of mpe2, with continuous actions. The team reward is the agents' mean."""

    agent_count, state_dim, action_dim, horizon = 3, 18, 5, 25

    def __init__(self, world_count: int, rng: np.random.Generator) -> None:
        from mpe2 import simple_spread_v3

        super().__init__(world_count, rng)
        # `raw_env` omits the wrappers that check the call order and clip the actions.
        self._environments = [
            simple_spread_v3.raw_env(continuous_actions=True) for _ in range(world_count)
        ]

    def reset_worlds(self) -> Floats:
        for environment in self._environments:
            environment.reset(seed=self._draw_seed())
        return self._get_states()

    def step_worlds(self, actions: Floats) -> TaskStep:
        rewards = []
        # mpe2's actions are within [0, 1]. Its world advances after the last agent's action.
        for environment, world_actions in zip(self._environments, (actions + 1) / 2, strict=True):
            for action in world_actions:
                environment.step(action)
            rewards.append(list(environment.rewards.values()))
        return TaskStep(self._get_states(), np.mean(rewards, axis=1))

    def _get_states(self) -> Floats:
        states = np.array([environment.state() for environment in self._environments])
        return states.reshape(self.world_count, self.agent_count, self.state_dim)


class CooperativeSpread(ReferenceTask):
    """The Cooperative Spread task of the PCMA paper: two agents must occupy two landmarks.

    At each step, the team receives +1 if both landmarks are occupied, and -1 if the agents overlap.
    An agent's guiding rewards are minus its distances to the landmarks. The paper gives no radius,
    horizon or dynamics. The last two are mpe2's, without its contact force; an action is a force.
    """

    agent_count, state_dim, action_dim, horizon, objective_count = 2, 10, 2, 25, 2
    OCCUPANCY_RADIUS = 0.2
    COLLISION_DISTANCE = 0.3
    _STEP_S, _VELOCITY_RETENTION, _MAX_ACCELERATION = 0.1, 0.75, 5.0

    def reset_worlds(self) -> Floats:
        self.positions = self._sample_separated_points()
        self.landmarks = self._sample_separated_points()
        self.velocities = np.zeros_like(self.positions)
        self._has_succeeded = np.zeros(self.world_count, dtype=bool)
        self._has_collided = np.zeros(self.world_count, dtype=bool)
        return self._get_states()

    def step_worlds(self, actions: Floats) -> TaskStep:
        self.positions += self._STEP_S * self.velocities
        self.velocities *= self._VELOCITY_RETENTION
        self.velocities += self._STEP_S * self._MAX_ACCELERATION * actions
        distances = np.linalg.norm(self._get_landmark_offsets(), axis=3)
        is_near = distances < self.OCCUPANCY_RADIUS
        # An agent can be near both landmarks, but occupies only one.
        is_success = (is_near[:, 0] & is_near[:, 1, ::-1]).any(axis=1)
        is_collision = self._find_overlaps(self.positions)
        self._has_succeeded |= is_success
        self._has_collided |= is_collision
        return TaskStep(self._get_states(), is_success.astype(float) - is_collision, -distances)

    def compute_metrics(self) -> dict[str, float]:
        """Return the fractions of episodes with a success, and with a collision, at any step."""
        return {
            "success_rate": float(self._has_succeeded.mean()),
            "collision_rate": float(self._has_collided.mean()),
        }

    def _sample_separated_points(self) -> Floats:
        """Return (world_count, 2, 2): two points in [-1, 1]^2 at which agents do not overlap."""
        points = np.zeros((self.world_count, 2, 2))
        while (is_overlap := self._find_overlaps(points)).any():
            points[is_overlap] = self._rng.uniform(-1, 1, points[is_overlap].shape)
        return points

    def _find_overlaps(self, points: Floats) -> Bools:
        return np.linalg.norm(points[:, 0] - points[:, 1], axis=1) < self.COLLISION_DISTANCE

    def _get_landmark_offsets(self) -> Floats:
        """Return (world_count, agent_count, landmark_count, 2)."""
        return self.landmarks[:, None] - self.positions[:, :, None]

    def _get_states(self) -> Floats:
        landmark_offsets = self._get_landmark_offsets().reshape(self.world_count, 2, -1)
        other_offsets = self.positions[:, ::-1] - self.positions
        return np.concatenate([self.velocities, self.positions, landmark_offsets, other_offsets], 2)


def evaluate_episodes(task: ReferenceTask, compute_actions: ActionFunction) -> dict[str, float]:
    """Run one episode in each world, and return the mean return and the task's metrics."""
    states, mean_return = task.reset_worlds(), 0.0
    for _ in range(task.horizon):
        states, rewards, _ = task.step_worlds(compute_actions(states).clip(-1, 1))
        mean_return += float(rewards.mean())
    return {"mean_return": mean_return} | task.compute_metrics()
