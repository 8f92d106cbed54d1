"""PPO's clipped surrogate loss, and the samples that it is computed on."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from opencda_marl.learners.storage.frames import FrameLinks
from opencda_marl.learners.types import PathCandidates


class Samples(NamedTuple):
    """The per-transition inputs of the PPO loss, other than the observations."""

    actions: Tensor  # Speed actions or candidate indices.
    log_probs: Tensor  # (n,) Under the policy that collected the rollout.
    advantages: Tensor  # (n,) Standardised over the rollout.
    targets: Tensor  # Value targets, with the shape and the units of the value network's output.
    links: FrameLinks | None = None  # For a centralised critic.
    extras: Mapping[str, Tensor] = MappingProxyType({})  # Further inputs of a subclass's loss.

    def select_rows(self, indices: Tensor) -> "Samples":
        return Samples(
            actions=self.actions[indices],
            log_probs=self.log_probs[indices],
            advantages=self.advantages[indices],
            targets=self.targets.index_select(0, indices),
            links=self.links and self.links.select_rows(indices),
            extras={key: column[indices] for key, column in self.extras.items()},
        )


class PathSamples(NamedTuple):
    candidates: PathCandidates
    samples: Samples

    def select_rows(self, indices: Tensor) -> "PathSamples":
        return PathSamples(self.candidates.select_rows(indices), self.samples.select_rows(indices))


def standardise_advantages(advantages: Tensor) -> Tensor:
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)


def compute_surrogate_loss(log_probs: Tensor, samples: Samples, clip_range: float) -> Tensor:
    """Return -mean(min(ratio A, clip(ratio, 1 - clip_range, 1 + clip_range) A))."""
    ratio = (log_probs - samples.log_probs).exp()
    clipped_ratio = ratio.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratio * samples.advantages, clipped_ratio * samples.advantages).mean()
