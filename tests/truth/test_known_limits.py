"""What the truth gives at the edges of the catalogue, and what it owns up to."""

import math

import numpy as np
import pytest
from scipy import special, stats

import cdm_envs as cdm
from cdm_envs.envs.bandit.contextual import ContextualBandit
from cdm_envs.envs.confounded.bandit import ConfoundedBandit
from cdm_envs.envs.confounded.instrument_toys import ContinuousInstrumentToy
from cdm_envs.envs.confounded.mediator_toys import ContinuousMediatorToy
from cdm_envs.envs.confounded.noncompliance import NonCompliance
from cdm_envs.envs.mdp.mobile_health import MobileHealth

ONE, ZERO = cdm.Always(1), cdm.Always(0)


def test_an_optimum_from_a_grid_is_not_called_exact():
    found, sd = cdm.truth(MobileHealth(), cdm.OptimalValue(horizon=1)), math.hypot(1.5, 0.75)
    assert not found.exact
    assert found.lower < stats.foldnorm.mean(0.25 / sd, scale=sd) < found.upper


def test_the_optimum_of_many_rounds_is_that_of_one_round_summed():
    one = cdm.truth(ContextualBandit(), cdm.OptimalValue(), 50_000, seed=1)
    many = cdm.truth(ContextualBandit(horizon=3), cdm.OptimalValue(0.5, math.inf), 10_000)
    assert abs(many.value - 2 * one.value) < 4 * math.hypot(many.stderr, 2 * one.stderr)


def test_conditional_effects_beside_hidden_variables():
    states = np.array([[0.2, -0.9], [-0.4, 0.5]])
    gain = 0.18 + 0.3 * states[:, 1]
    for model, policy, true in (
        (NonCompliance(compliance=0.4), ONE, 0.4 * gain),
        (ConfoundedBandit(features=2), lambda x: 1 * (x[:, 1] > 0), 0.6 * gain * [0, 1]),
        (ContinuousInstrumentToy(horizon=2), ONE, [3.8, 3.8]),
    ):
        found = cdm.truth(model, cdm.ConditionalEffect(policy, ZERO, states), 200)
        assert found.value == pytest.approx(true, abs=1e-6)


def test_the_mediator_toy_acts_only_through_its_mediator():
    model = ContinuousMediatorToy(horizon=2)
    assert cdm.truth(model, cdm.NaturalDirectEffect(ONE, ZERO), 2000).value == 0
    indirect, whole = (
        cdm.truth(model, kind(ONE, ZERO), 2000) for kind in (cdm.NaturalIndirectEffect, cdm.Effect)
    )
    assert indirect.value == pytest.approx(whole.value)
    found = cdm.truth(model, cdm.ConditionalEffect(ONE, ZERO, [[2.0]], horizon=1), 20_000)
    true = (special.expit(0.2 + 0.45) - special.expit(0.2 - 0.45)) / 4
    assert abs(found.value - true) < 4 * found.stderr
