"""The base classes of SAC, TD3 and DQN: exploration, the replay loop and target networks."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from opencda_marl.config.learners import OffPolicySettings
from opencda_marl.learners.contract import Learner
from opencda_marl.learners.returns import compute_n_step_returns
from opencda_marl.learners.reward_signal import RewardSignal
from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.storage.replay import Batch, FrameReplayBuffer, ReplayBuffer
from opencda_marl.learners.storage.ring_buffer import RingBuffer
from opencda_marl.learners.storage.rollout import Rollout
from opencda_marl.learners.trunk_policy import TrunkPolicy
from opencda_marl.learners.types import Problem, Tensors, Views
from sim_bridge.arrays import Ints

ModuleT = TypeVar("ModuleT", bound=nn.Module)

# While collisions are frequent, their priority is lowered so that they fill about this share of a
# batch at most. An actor that is trained mostly on pre-collision states brakes in all states.
_MAX_PRE_COLLISION_SHARE = 0.1


class EpsilonGreedyPolicy(TrunkPolicy):
    """A policy that explores by taking a uniform action with probability `random_rate`.

    A trained policy is mostly at full throttle, where tanh suppresses its action noise. Without
    uniform actions it would brake only in dangerous states, and the critic would confound braking
    with danger. Uniform actions also slow the training traffic, so the learner anneals their rate.
    """

    random_rate: Tensor

    def __init__(self, problem: Problem, settings: OffPolicySettings) -> None:
        super().__init__(problem, settings)
        self.register_buffer("random_rate", torch.tensor(settings.random_action_rate))

    def apply_random_actions(self, actions: Tensor, random_actions: Tensor) -> Tensor:
        """Replace each of the (n,) `actions` by its random one with probability `random_rate`."""
        return torch.where(torch.rand(len(actions)) < self.random_rate, random_actions, actions)


def evaluate_next_states(
    batch: Batch, compute_values: Callable[[Views, FrameLinks | None], Tensor]
) -> Tensor:
    """Return `compute_values` at the next observations, within their frames if `batch` has any."""
    if batch.next_frames is None:
        return compute_values(batch.next_views, None)
    views, links, rows = batch.next_frames
    return compute_values(views, links).index_select(0, rows)


def compute_td_targets(batch: Batch, next_values: Tensor) -> tuple[Tensor]:
    """Return y = own return + team term + discount * `next_values`, (B, value_dim)."""
    return (batch.returns.sum(dim=1) + batch.discounts * next_values,)


def compute_critic_loss(batch: Batch, q_values: Tensor) -> Tensor:
    """Return the importance-weighted mean squared TD error, summed over twins and objectives."""
    return (batch.weights * (q_values - batch.targets[0]).square()).sum() / len(batch.weights)


class OffPolicyLearner(Learner):
    """Trains on replayed transitions. A subclass implements `loss` and usually `targets`."""

    updates_owed: Tensor  # The fractional update that carries over to the next rollout.

    def __init__(self, problem: Problem, settings: OffPolicySettings) -> None:
        super().__init__(problem, settings)
        self.signal = RewardSignal(problem, settings, denoise=True)
        buffer_class = FrameReplayBuffer if settings.has_centralised_critic else ReplayBuffer
        self.replay_buffer = buffer_class(settings.replay_capacity, problem.device)
        # The buffers that a resumable checkpoint stores, by key prefix.
        self.replay_buffers: dict[str, RingBuffer] = {"speed": self.replay_buffer}
        self.register_buffer("updates_owed", torch.zeros(()))
        self._online_parameters: list[Tensor] = []
        self._target_parameters: list[Tensor] = []

    @abstractmethod
    def loss(self, batch: Batch, metrics: Tensors | None) -> Tensor:
        """Return the sum of all losses on `batch`, and write to `metrics` unless it is None.

        One optimiser updates all networks, so each term must detach the networks that it should
        not train. `metrics` is given only in the last update of a rollout.
        """

    def targets(self, batch: Batch) -> tuple[Tensor, ...]:
        """Return the per-transition tensors that `loss` reads from `batch.targets`.

        `batch` contains the transitions of up to `updates_per_target` consecutive updates. No
        gradients are recorded.
        """
        return ()

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        settings = self.settings
        self.update_schedules(progress)
        self.store_rollout(rollout)
        self.updates_owed += len(rollout) / settings.decisions_per_update
        remaining_updates = int(self.updates_owed)
        self.updates_owed -= remaining_updates

        metrics: Tensors = {}
        while remaining_updates > 0:
            update_count = min(remaining_updates, settings.updates_per_target)
            transitions = self.replay_buffer.sample_batch(settings.batch_size, update_count)
            for batch in self.attach_targets(transitions).iter_minibatches(update_count):
                remaining_updates -= 1
                self.optimiser.zero_grad()
                self.loss(batch, metrics if remaining_updates == 0 else None).backward()
                self.optimiser.step()
            self._update_target_networks(update_count)
        return {tag: value.item() for tag, value in metrics.items()}

    @torch.no_grad()
    def attach_targets(self, batch: Batch) -> Batch:
        return batch._replace(targets=self.targets(batch))

    def create_target_network(self, module: ModuleT) -> ModuleT:
        """Return a frozen copy of `module`, which `learn` updates by Polyak averaging."""
        target = copy.deepcopy(module).requires_grad_(False)
        self._online_parameters += module.parameters()
        self._target_parameters += target.parameters()
        return target

    @torch.no_grad()
    def _update_target_networks(self, update_count: int) -> None:
        """Apply `update_count` steps of target += tau (online - target) at once."""
        weight = 1 - (1 - self.settings.tau) ** update_count
        if self._target_parameters:
            torch._foreach_lerp_(self._target_parameters, self._online_parameters, weight)

    def update_schedules(self, progress: float) -> None:
        """Anneal the learning rate and the rate of random actions. The latter never increases."""
        super().update_schedules(progress)
        if isinstance(self.policy, EpsilonGreedyPolicy):
            initial_rate = self.settings.random_action_rate
            final_rate = min(initial_rate, self.settings.final_random_action_rate)
            rate = initial_rate + min(progress, 1.0) * (final_rate - initial_rate)
            self.policy.random_rate.fill_(rate)

    def store_rollout(self, rollout: Rollout) -> None:
        """Add the n-step transitions of `rollout` to the replay buffer."""
        rewards = self.signal.process_rollout(rollout, self.optimiser)
        n_step_returns = compute_n_step_returns(
            rollout, rewards.reshape(len(rewards), -1), self.settings.gamma, self.settings.n_step
        )
        self.replay_buffer.add_transitions(
            rollout.observations,
            source_rows=rollout.source,
            next_rows=n_step_returns.bootstrap_rows,
            actions=rollout.executed_actions,
            returns=n_step_returns.reward_sums.reshape(rewards.shape),
            discounts=n_step_returns.discounts,
            priorities=self._compute_priorities(rollout),
        )

    def _compute_priorities(self, rollout: Rollout) -> Ints:
        """Return (T,) sampling weights.

        The default is 1. A stationary transition gets 0 with probability 1 - `standing_share`, and
        the last `crash_decisions` transitions before a collision get `crash_priority`.
        """
        settings = self.settings
        priority_by_row = np.ones(len(rollout.observations.ids), dtype=np.int64)
        if settings.standing_share < 1:
            stationary_rows = rollout.find_stationary_rows()
            is_kept = torch.rand(len(stationary_rows)).numpy() < settings.standing_share
            priority_by_row[stationary_rows] = is_kept
        pre_collision_rows = rollout.find_pre_collision_rows(settings.crash_decisions)
        max_priority = _MAX_PRE_COLLISION_SHARE * len(rollout) / max(len(pre_collision_rows), 1)
        priority_by_row[pre_collision_rows] *= int(
            np.clip(max_priority, 1, settings.crash_priority)
        )
        return priority_by_row[rollout.source]

    def get_replay_state(self) -> Tensors:
        return {
            f"{buffer_name}/{key}": tensor
            for buffer_name, buffer in self.replay_buffers.items()
            for key, tensor in buffer.state_dict().items()
        }

    def load_replay_state(self, replay_state: Tensors) -> None:
        for buffer_name, buffer in self.replay_buffers.items():
            prefix = f"{buffer_name}/"
            keys = [key for key in replay_state if key.startswith(prefix)]
            buffer.load_state_dict({key.removeprefix(prefix): replay_state[key] for key in keys})
