"""The scores and yield requests that the collector passes from a policy to the bridge, on SUMO."""

from contextlib import closing

import numpy as np
import pytest

from opencda_marl.config.catalogue import PRETRAINED_DIRECTORY
from opencda_marl.config.loader import load_profile
from opencda_marl.envs import parallel_env
from opencda_marl.learners.factory import build_learner, build_policy
from opencda_marl.learners.storage.rollout import Extra
from opencda_marl.rollout.assembly import open_simulation
from opencda_marl.rollout.collector import Collector, export_weights
from opencda_marl.rollout.decisions import compute_decisions
from opencda_marl.rollout.episode_summary import EpisodeSummariser
from opencda_marl.runs.checkpoints import Checkpoint
from opencda_marl.runs.learner_checkpoints import load_weights
from sim_bridge.errors import InputError
from sim_bridge.simulation.bridge import Bridge
from sim_bridge.traffic.schedule import Stream
from sim_bridge.types import NO_ROW
from tests.opencda_marl.learners.toy_tasks import set_constant_output
from tests.support import load_flagship

COORDINATED = "pcma/intersection/coordinated"
PCMA_PLANNER = "pcma/intersection/pcma_planner"


def get_first_head_start(profile, policy):
    task, traffic, backend = open_simulation(profile)
    with closing(backend):
        bridge = Bridge(task, backend, [traffic.generate_episode(Stream.VALIDATION, 0)])
        while bridge.table.vehicles["distance_m"][0] < 20:
            decisions = compute_decisions(policy, bridge, explore=False)
            bridge.step(decisions.actions, decisions.precedence_scores)
    return bridge.table.vehicles["head_start_steps"][0]


def compute_group_delays(precedence, preference_table):
    """Return the mean delays of `pretrained` for the weights 0.8 and 0.2 on efficiency."""
    overrides = {"agents.precedence": precedence, "MARL.preference.profile": preference_table}
    profile = load_flagship(overrides)
    policy = build_policy(profile)
    load_weights(Checkpoint(PRETRAINED_DIRECTORY / "checkpoints" / "best"), policy, "policy.")
    with closing(Collector(profile.to_dict(), 0)) as collector:
        durations_s = dict.fromkeys(range(6), 0.0)
        records = collector.run_episodes(
            export_weights(policy), Stream.VALIDATION, durations_s, None
        )
    groups = EpisodeSummariser(profile)(records)["groups"]
    return [groups[name]["mean_delay_s"] for name in sorted(groups, reverse=True)]


@pytest.mark.parametrize("preference_table", ["asymmetric_split", "reversed_asymmetric_split"])
def test_group_that_favours_efficiency_goes_first(preference_table):
    efficient_before_s, safe_before_s = compute_group_delays("entry_order", preference_table)
    efficient_s, safe_s = compute_group_delays("preference", preference_table)
    assert efficient_s < 0.8 * efficient_before_s
    assert safe_s > 1.2 * safe_before_s
    assert efficient_s < 0.6 * safe_s


def test_planned_preference_sets_the_head_start():
    profile = load_profile(PCMA_PLANNER, {"agents.precedence": "preference"})
    policy = build_learner(profile).policy
    set_constant_output(policy.planner.network[-1], [8.0, -20.0])  # The concentrations are 9 and 1.
    assert get_first_head_start(profile, policy) == 27


def test_shifted_preference_sets_the_head_start():
    overrides = {"agents.precedence": "preference", "MARL.preference.profile": "balanced"}
    profile = load_profile("pcma/intersection/pcmappo_internalpref", overrides)
    policy = build_learner(profile).policy
    set_constant_output(policy.trunk.shift.head, [20.0, -20.0])
    # The shifted preference is [1, 0], and the effective one is halfway to it: [0.75, 0.25].
    assert get_first_head_start(profile, policy) == pytest.approx(22.5, abs=0.5)


def test_sampled_request_names_the_neighbour_in_the_chosen_context_row():
    profile = load_profile(COORDINATED, {"agents.population": {"learning": 0.8, "vanilla": 0.2}})
    policy = build_learner(profile).policy
    set_constant_output(policy.precedence.network[-1], [1.5, 0.0])
    task, traffic, backend = open_simulation(profile)
    request_count = 0
    with closing(backend):
        bridge = Bridge(
            task, backend, [traffic.generate_episode(Stream.TRAINING, n) for n in (0, 1)]
        )
        for _ in range(100):
            actions, _, extras, _, requests = compute_decisions(policy, bridge, explore=True)
            for row in np.flatnonzero(requests != NO_ROW) if extras else ():
                slot = extras[Extra.REQUEST_CHOICES][row] - 1
                assert requests[row] == bridge.observation.neighbour_rows[row, slot]
                # All choices have the same logit.
                expected = -np.log(1 + extras[Extra.REQUEST_MASK][row].sum())
                assert extras[Extra.REQUEST_LOG_PROBS][row] == pytest.approx(expected, abs=1e-5)
                request_count += 1
            bridge.step(actions, yield_requests=requests)  # It rejects an invalid request.
    assert request_count > 10


def test_collector_records_requests_of_first_decisions_only():
    profile = load_profile(COORDINATED)
    learner = build_learner(profile)
    weights = export_weights(learner.policy)
    with closing(Collector(profile.to_dict(), 0)) as collector:
        collector.start_training_episodes(weights, [0, 1], 2, 0)
        rollout = collector.collect_rollout(weights, 1500, 1.0).rollout
    ids = rollout.observations.ids[rollout.source]
    _, first_transitions = np.unique(ids, return_index=True)
    transitions = np.flatnonzero(rollout.extras[Extra.REQUEST_MASK].any(axis=1))
    assert len(transitions) > 3 and np.isin(transitions, first_transitions).all()
    # The first 3 s of a trip contain eight decisions.
    is_recent = rollout.extras[Extra.IS_RECENT_ENTRY][ids == ids[0]]
    assert is_recent[:10].tolist() == 8 * [True] + 2 * [False]
    assert np.isfinite(learner.learn(rollout, 0.0)["Loss/precedence_actor"])


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({}, "pcmasac cannot learn precedence; choose from pcmappo, mappo, ippo"),
        ({"MARL.algorithm": "ippo", "MARL.reward_mode": "scalarised"}, "needs MARL.observation"),
        ({"MARL.observation": "decentralised"}, "the observation 'decentralised' withholds"),
    ],
)
def test_unsupported_precedence_is_rejected(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_flagship({"agents.precedence": "learned"} | overrides)


def test_environment_rejects_a_learned_precedence():
    with pytest.raises(InputError, match="action has no yield request"):
        parallel_env(COORDINATED)
