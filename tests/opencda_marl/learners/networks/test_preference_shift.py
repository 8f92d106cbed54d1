import math

import numpy as np
import pytest
import torch

from opencda_marl.config.learners import PcmaSacSettings
from opencda_marl.learners.networks.preference_shift import (
    Preferences,
    ShiftHead,
    compute_separation_hinge,
    project_to_simplex,
)


def assert_close(actual, expected):
    assert actual.detach().numpy() == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ([0.6, 0.4], [0.6, 0.4]),
        ([0.9, 0.3], [0.8, 0.2]),  # Dividing by the sum would give 0.75 and 0.25.
        ([1.3, -0.1], [1, 0]),
        ([0.1, -0.1], [0.6, 0.4]),
        ([0.8, 0.6, -0.2], [0.6, 0.4, 0]),
    ],
)
def test_projection_matches_worked_examples(point, expected):
    assert_close(project_to_simplex(torch.tensor([point])), [expected])


@pytest.mark.parametrize("objective_count", [2, 3, 6])
def test_projection_is_the_nearest_point_of_the_simplex(objective_count):
    points = torch.randn(500, objective_count, generator=torch.Generator().manual_seed(0))
    projections = project_to_simplex(points)
    assert_close(projections.sum(dim=1), [1] * 500)
    assert (projections >= 0).all()
    # The optimality condition: residual . (vertex - projection) <= 0 for every vertex.
    residuals = points - projections
    assert (residuals - (residuals * projections).sum(dim=1, keepdim=True) < 1e-5).all()


def test_initial_shift_is_zero():
    raw = torch.tensor([[0.6, 0.4], [0.0, 1.0]])
    preferences = ShiftHead(5, 2, PcmaSacSettings())(torch.randn(2, 5), raw)
    assert not preferences.delta.any()
    assert_close(preferences.effective, raw.tolist())


@pytest.mark.parametrize("limit_key", ["pref_shift_clip", "pref_shift_max_abs"])
def test_shift_matches_worked_example(limit_key):
    settings = PcmaSacSettings(pref_mode="internalpref", pref_shift_mix=0.25, **{limit_key: 0.3})
    shift_head = ShiftHead(1, 2, settings)
    shift_head.head.bias.data = torch.tensor([2.0, math.atanh(-0.1)])
    preferences = shift_head(torch.zeros(1, 1), torch.tensor([[0.6, 0.4]]))
    assert_close(preferences.delta, [[0.3, -0.1]])
    assert_close(preferences.shifted, [[0.8, 0.2]])
    assert_close(preferences.effective, [[0.65, 0.35]])

    regularisers = shift_head.compute_regularisers(preferences, groups=torch.tensor([0]))
    assert_close(regularisers.loss, 0.1 * (0.09 + 0.01))
    assert regularisers.separation_loss is None


def test_hinge_sums_over_cross_group_pairs():
    points = torch.tensor([[0.5, 0.5], [0.5, 0.5], [0.6, 0.4], [0.9, 0.1]])
    hinge, pair_count = compute_separation_hinge(points, torch.tensor([0, 0, 1, 1]), margin=0.25)
    # Two pairs are 0.1 * sqrt(2) apart, and the other two are beyond the margin.
    assert_close(hinge, 2 * (0.25 - 0.1 * math.sqrt(2)))
    assert pair_count == 4


def test_hinge_uses_256_samples_and_has_a_finite_gradient_at_zero_distance():
    points = torch.full((400, 2), 0.5, requires_grad=True)
    hinge, pair_count = compute_separation_hinge(points, torch.arange(400) % 2, margin=0.25)
    hinge.backward()
    assert pair_count == 128 * 128
    assert hinge.item() == pytest.approx(128 * 128 * 0.25)
    assert points.grad.isfinite().all()


@pytest.mark.parametrize(("use_effective", "distance"), [(True, 0.1 * math.sqrt(2)), (False, 0)])
def test_separation_applies_to_effective_or_shifted_preferences(use_effective, distance):
    settings = PcmaSacSettings(
        pref_mode="internalpref_sep", pref_sep_use_effective_pref=use_effective
    )
    raw = torch.tensor([[0.6, 0.4], [0.4, 0.6]])
    shifted = torch.full((2, 2), 0.5)
    preferences = Preferences(raw, shifted - raw, shifted, effective=(raw + shifted) / 2)
    regularisers = ShiftHead(1, 2, settings).compute_regularisers(preferences, torch.tensor([0, 1]))
    expected_separation_loss = 0.02 * (0.25 - distance)
    assert_close(regularisers.separation_loss, expected_separation_loss)
    assert_close(regularisers.loss, expected_separation_loss + 0.1 * 0.02)
