"""Builds the learner, or only its policy, for a profile's `MARL.algorithm`."""

import numpy as np
import torch

from opencda_marl.api.observations import OBSERVATIONS
from opencda_marl.api.registry import load_implementation
from opencda_marl.config.schema import Profile
from opencda_marl.learners.contract import Learner, Policy
from opencda_marl.learners.types import Problem
from sim_bridge.errors import InputError


def build_problem(profile: Profile) -> Problem:
    marl = profile.MARL
    vector_rewards = marl.learner_entry.vector_rewards and marl.learner_settings.has_vector_critic
    decision_s = profile.scenario.time.decision_s
    return Problem(
        state_dim=marl.state_width,
        context_dim=OBSERVATIONS[marl.observation].context_features,
        objectives=len(marl.objective_groups),
        vector_rewards=vector_rewards,
        team_mean=marl.effective_reward_aggregation == "team_mean",
        centre_team_share=marl.centre_team_share,
        learns_paths=profile.agents.path_action == "learn_path",
        learns_precedence=profile.agents.precedence == "learned",
        context_encoder=marl.context_encoder,
        device=profile.training.device,
        arrival_reward=_compute_reward_vector(profile, "success", amount=1.0),
        decision_reward=_compute_reward_vector(profile, "step_penalty", amount=decision_s),
        preference_in_state=marl.preference_in_state,
    )


def build_policy(profile: Profile) -> Policy:
    """Return an untrained policy without critics, for a worker or an evaluation to load into."""
    policy_class = _load_learner_class(profile).policy_class
    return policy_class(build_problem(profile), profile.MARL.learner_settings)


def build_learner(profile: Profile) -> Learner:
    """Return an untrained learner. Seeds torch, so the weights depend only on `profile.seed`."""
    if profile.training.device == "cuda" and not torch.cuda.is_available():
        raise InputError("training.device is cuda, but torch finds no GPU; set it to cpu")
    seed_torch(profile.seed)
    learner_class = _load_learner_class(profile)
    return learner_class(build_problem(profile), profile.MARL.learner_settings)


def seed_torch(seed: int, *spawn_key: int) -> None:
    """Seed torch's global generator from the run's `seed` and a `spawn_key`.

    Callers derive the key from the training progress, so checkpoints need no generator state.
    """
    seed_sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    torch.manual_seed(int(seed_sequence.generate_state(1)[0]))


def _load_learner_class(profile: Profile) -> type[Learner]:
    return load_implementation(profile.MARL.learner_entry.implementation)


def _compute_reward_vector(profile: Profile, component: str, amount: float) -> tuple[float, ...]:
    """Return each objective's training reward for `amount` of the reward component `component`."""
    reward = amount * profile.MARL.component_weights.get(component, 0.0)
    shaping_reward = amount * profile.shaping_weights.get(component, 0.0)
    return tuple(
        reward * (component in components) + shaping_reward
        for components in profile.MARL.objective_groups.values()
    )
