"""The base classes `Policy` and `Learner`: the interface that the trainer and the workers use."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from opencda_marl.learners.networks.paths import PathHead
from opencda_marl.learners.networks.precedence import PrecedenceHead
from opencda_marl.learners.optimiser import Adam
from opencda_marl.learners.storage.rollout import Extras, Rollout
from opencda_marl.learners.types import PathCandidates, Problem, Tensors, Views
from sim_bridge.arrays import Floats, Ints
from sim_bridge.types import Observation, PathOptions

# Plug-ins import the three data types from this module too.
__all__ = ["Learner", "Policy", "Problem", "Tensors", "Views"]


class Policy(nn.Module, ABC):
    """The networks that select actions. Each worker process holds a copy."""

    def __init__(self, problem: Problem, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.paths: PathHead | None = None  # Set by a subclass that learns the path action.
        self.precedence: PrecedenceHead | None = None  # Set by one that learns yield requests.

    @abstractmethod
    def decide(self, views: Views, explore: bool) -> tuple[Tensor, Tensor | None]:
        """Return (n,) speed actions and their (n,) log-probabilities.

        The bridge clips the actions to [-1, 1]. The log-probabilities may be None, since only
        on-policy learners need them. If `explore` is False, the result must be deterministic.
        """

    def compute_effective_preferences(self, views: Views) -> Tensor | None:
        """Return the (n, K) preferences that condition the actor, or None for the raw ones."""
        return None

    @torch.inference_mode()
    def compute_actions(self, observation: Observation, explore: bool) -> tuple[Floats, Floats]:
        """Run `decide` on NumPy arrays. Log-probabilities are zero if the policy has none."""
        if len(observation.ids) == 0:
            return np.zeros(0, np.float32), np.zeros(0, np.float32)
        actions, log_probs = self.decide(Views.from_observation(observation), explore)
        if log_probs is None:
            log_probs = torch.zeros_like(actions)
        return actions.numpy(), log_probs.numpy()

    def compute_outputs(
        self, observation: Observation, explore: bool
    ) -> tuple[Floats, Floats, Extras]:
        """Return `compute_actions`, and further named arrays for `Rollout.extras`.

        The collector calls this. Override it to pass other random choices on to the learner.
        """
        return *self.compute_actions(observation, explore), {}

    @torch.inference_mode()
    def choose_paths(self, options: PathOptions, explore: bool) -> tuple[Ints, Floats]:
        """Return (n,) candidate indices and their log-probabilities.

        A policy without a path head returns `options.suggested`.
        """
        if self.paths is None:
            return options.suggested, np.zeros(len(options.ids))
        choices, log_probs = self.paths.choose_paths(PathCandidates.from_options(options), explore)
        return choices.numpy(), log_probs.numpy()


class Learner(nn.Module, ABC):
    """A policy together with the critics and the update rule that train it.

    A checkpoint stores the `state_dict`, in which the policy's keys start with `policy.`.
    """

    policy_class: ClassVar[type[Policy]]
    optimiser: Adam

    def __init__(self, problem: Problem, settings: Any) -> None:
        super().__init__()
        self.problem = problem
        self.settings = settings
        self.policy = self.policy_class(problem, settings)

    @abstractmethod
    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Update the networks on `rollout`, and return metrics by TensorBoard tag.

        `progress` is the fraction of the training budget that has been used.
        """

    def get_replay_state(self) -> Tensors:
        """Return the contents of the replay buffers, which a resumable checkpoint stores."""
        return {}

    def load_replay_state(self, replay_state: Tensors) -> None:
        """Restore the replay buffers from the result of `get_replay_state`."""

    def start_optimiser(self) -> None:
        """Move the learner to its device, and create one Adam for all trainable parameters.

        Call this at the end of `__init__`, when all submodules exist.
        """
        self.to(self.problem.device)
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.optimiser = Adam(trainable, self.settings.learning_rate)

    def update_schedules(self, progress: float) -> None:
        """Anneal the learning rate linearly to `final_learning_rate_share` of its initial value."""
        factor = 1 - min(progress, 1.0) * (1 - self.settings.final_learning_rate_share)
        self.optimiser.rate = self.settings.learning_rate * factor
