import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm
from cdm_agents import BalkePearl, Manski, SensitivityBounds
from cdm_agents.bounds.interval import between

EFFECT = cdm.Effect(cdm.Always(1), cdm.Always(0))


@pytest.mark.parametrize("gap", [0, 0.1, 1])
def test_the_interval_covers_a_truth_at_the_edge_at_the_nominal_rate(gap):
    draws = np.random.default_rng(0).normal(size=(1000, 200))
    found = [between(terms, terms + gap, 0.95) for terms in draws]
    coverage, slack = np.mean([f.lower <= 0 <= f.upper for f in found]), 3 * np.sqrt(0.0475 / 1000)
    assert 0.95 - slack <= coverage <= (0.975 if gap == 0.1 else 0.95) + slack


def test_the_error_of_a_sequential_bound_matches_its_spread():
    env, method = gym.make("cdm/ConfoundedMDP-v0", horizon=3), SensitivityBounds(overturn=False)
    found = [method.estimate(cdm.collect(env, 500, seed), EFFECT) for seed in range(150)]
    bounds, ends = np.array([f.bounds for f in found]), np.array([f.interval for f in found])
    claimed = np.abs(ends - bounds).mean(0) / 1.645
    assert bounds.std(0) / claimed == pytest.approx([1, 1], abs=3 / np.sqrt(300))


def test_bounds_hold_the_truth_and_narrow_with_what_is_assumed():
    log = cdm.collect(gym.make("cdm/ConfoundedBandit-v0", reward="binary"), 10_000, 0)
    found = [method.estimate(log, EFFECT) for method in (Manski(), BalkePearl())]
    found.append(SensitivityBounds().estimate(log, EFFECT))
    assert all(f.lower < f.bounds[0] < 0.108 < f.bounds[1] < f.upper for f in found)
    assert np.diff([np.ptp(f.bounds) for f in found]).max() < 0


@pytest.mark.parametrize(("confounding", "holds"), [(0.4, True), (0.5, True), (0.8, False)])
def test_the_label_says_whether_the_odds_ratio_is_within_the_bound(confounding, holds):
    env = gym.make("cdm/GreedyCasino-v0", confounding=confounding)
    log, method = cdm.collect(env, 10, 0), SensitivityBounds()
    assert (method.assumptions(log) <= env.unwrapped.model.assumptions()) == holds


def test_the_overturning_odds_ratios_bring_the_bounds_and_the_interval_to_zero():
    log = cdm.collect("cdm/ConfoundedMDP-v0", 300, 0)
    diagnostics = SensitivityBounds(overturn=True).estimate(log, EFFECT).diagnostics
    for what, ends in (("bounds reach", "bounds"), ("interval reaches", "interval")):
        ratio = diagnostics[f"odds ratio at which the {what} 0"]
        near = [SensitivityBounds(odds_ratio=ratio * k, overturn=False) for k in (0.99, 1.01)]
        below, above = (getattr(method.estimate(log, EFFECT), ends)[1] for method in near)
        assert below < 0 < above


def test_manski_never_takes_the_range_from_the_sample():
    log = cdm.collect("cdm/ConfoundedBandit-v0", 100, 0)
    with pytest.raises(cdm.NotApplicable, match="reward_range"):
        Manski().estimate(log, EFFECT)
    with pytest.raises(cdm.InputError, match="outside reward_range"):
        Manski(reward_range=(0, 0.5)).estimate(log, EFFECT)
    assert np.ptp(Manski(reward_range=(-1, 2)).estimate(log, EFFECT).bounds) == pytest.approx(3)


def test_an_instrument_that_the_log_refutes_gives_no_bounds():
    z = np.arange(400) % 2
    frame = pd.DataFrame({"z": z, "a": 1 * (np.arange(400) < 380), "y": z})
    log = cdm.Log.from_frame(frame, action="a", reward="y", instrument="z")
    found = BalkePearl().estimate(log, cdm.Value(cdm.Always(1)))
    assert found.bounds is None
    assert "refutes" in found.diagnostics["no interval"]


def test_sensitivity_bounds_need_overlap():
    log = cdm.collect(gym.make("cdm/GreedyCasino-v0", sees_intent=True), 500, 0)
    assert "no overlap" in SensitivityBounds().estimate(log, EFFECT).diagnostics["no interval"]


@pytest.mark.parametrize("horizon", [1, 3])
def test_the_overturning_odds_ratio_is_sought_unasked_only_for_one_decision(horizon):
    log = cdm.collect(gym.make("cdm/ConfoundedMDP-v0", horizon=horizon), 300, 0)
    diagnostics = SensitivityBounds().estimate(log, EFFECT).diagnostics
    assert ("odds ratio at which the bounds reach 0" in diagnostics) == (horizon == 1)


def test_leaving_out_the_rows_of_an_unused_action_changes_no_bound():
    log, nearly = cdm.collect("cdm/ConfoundedMDP-v0", 300, 0), cdm.Coverage(1 - 1e-12)
    part, whole = (SensitivityBounds().estimate(log, cdm.Value(p)) for p in (cdm.Always(1), nearly))
    assert (*part.bounds, *part.interval) == pytest.approx((*whole.bounds, *whole.interval))


@pytest.mark.parametrize("env", ["cdm/ConfoundedMDP-v0", "cdm/ContinuousConfoundedMDP-v0"])
def test_steps_that_are_made_again_to_save_memory_change_nothing(env, monkeypatch):
    log = cdm.collect(env, 200, 0)
    kept = SensitivityBounds().estimate(log, EFFECT)
    monkeypatch.setattr("cdm_agents.bounds.sensitivity._MOST_KEPT", 0)
    assert SensitivityBounds().estimate(log, EFFECT).interval == pytest.approx(kept.interval)
