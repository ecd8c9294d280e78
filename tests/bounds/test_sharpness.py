"""Each bound against a linear programme over all that could have produced the log."""

import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import cdm_envs as cdm
from cdm_agents import FQE, BalkePearl, Manski, SensitivityBounds

EFFECT = cdm.Effect(cdm.Always(1), cdm.Always(0))
TYPES = np.array(list(itertools.product((0, 1), repeat=4)))
"""The action at each value of the instrument, then the reward of each action."""


def over_types(frame, weights):
    """The range of ``weights @ mean rewards`` over mixtures of types that give this table."""
    rows, shares = [], []
    for z, seen in frame.groupby("z"):
        for a, y in itertools.product((0, 1), repeat=2):
            rows.append((TYPES[:, z] == a) & (TYPES[:, 2 + a] == y))
            shares.append(((seen.a == a) & (seen.y == y)).mean())
    ends = [linprog(sign * TYPES[:, 2:] @ weights, A_eq=rows, b_eq=shares) for sign in (1, -1)]
    return ends[0].fun, -ends[1].fun


def mixture(seed):
    """Each of 300 people appears at both values of the instrument, so it is exactly valid."""
    rng = np.random.default_rng(seed)
    people = np.tile(TYPES[rng.choice(16, 300, p=rng.dirichlet(np.full(16, 0.2)))], (2, 1))
    z = np.repeat([0, 1], 300)
    a = people[np.arange(600), z]
    return pd.DataFrame({"z": z, "a": a, "y": people[np.arange(600), 2 + a]})


@given(st.integers(0, 10_000))
def test_manski_and_balke_pearl_are_sharp(seed):
    frame = mixture(seed)
    log = cdm.Log.from_frame(frame, action="a", reward="y", instrument="z", actions=[0, 1])
    for question, weights in [(EFFECT, [-1, 1]), (cdm.Value(cdm.Uniform()), [0.5, 0.5])]:
        found = BalkePearl(folds=1).estimate(log, question)
        assert found.bounds == pytest.approx(over_types(frame, weights), abs=1e-6)
        found = Manski().estimate(log, question)
        assert found.bounds == pytest.approx(over_types(frame.assign(z=0), weights))


def test_balke_pearl_is_sharp_within_each_state():
    frames = [mixture(seed).assign(x=seed) for seed in range(3)]
    log = cdm.Log.from_frame(pd.concat(frames), action="a", reward="y", instrument="z", state="x")
    expected = np.mean([over_types(frame, [-1, 1]) for frame in frames], axis=0)
    assert BalkePearl(folds=1).estimate(log, EFFECT).bounds == pytest.approx(expected, abs=1e-6)


def most(outcomes, chance, ratio):
    """The greatest weighted mean, over inverse propensities that the odds ratio allows."""
    odds, n = (1 - chance) / chance, len(outcomes)
    limits = (1 + odds / ratio, 1 + odds * ratio)
    return -linprog(
        -outcomes * chance / n, A_eq=[np.full(n, chance / n)], b_eq=[1], bounds=limits
    ).fun


def robust_value(log, table, sign, ratio):
    values = np.zeros(log.spaces.states)
    for _ in range(log.horizon):
        targets, q = sign * log.rewards + log.gamma * values[log.next_observations], 0 * table
        for state, action in np.ndindex(table.shape):
            here = log.observations == state
            took = here & (log.actions == action)
            q[state, action] = most(targets[took], took.sum() / here.sum(), ratio)
        values = (q * table).sum(1)
    return sign * values[log.observations[log.t == 0]].mean()


@pytest.mark.parametrize(("horizon", "noise", "ratio"), [(1, 0.5, 2), (3, 0.5, 3), (3, 0, 1.5)])
def test_sensitivity_bounds_are_sharp_on_finite_states(horizon, noise, ratio):
    log = cdm.collect(gym.make("cdm/ConfoundedMDP-v0", horizon=horizon, noise=noise), 300, 0)
    table = np.random.default_rng(0).dirichlet([1, 1], 4)
    found = SensitivityBounds(odds_ratio=ratio).estimate(log, cdm.Value(table))
    assert found.bounds == pytest.approx([robust_value(log, table, s, ratio) for s in (-1, 1)])


def test_sensitivity_bounds_are_sharp_on_many_states():
    log = cdm.collect(gym.make("cdm/ConfoundedMDP-v0", horizon=1, states=40), 4000, 0)
    found = SensitivityBounds(odds_ratio=2).estimate(log, cdm.Value(table := np.full((40, 2), 0.5)))
    assert found.bounds == pytest.approx([robust_value(log, table, s, 2) for s in (-1, 1)])


def test_sensitivity_bounds_reach_the_closed_form_for_normal_outcomes_of_varying_spread():
    from scipy import special, stats

    rng, n, ratio = np.random.default_rng(0), 20_000, 3
    x = rng.uniform(-1, 1, n)
    chance, spread = special.expit(x), np.exp(x)
    a = 1 * (rng.random(n) < chance)
    frame = pd.DataFrame({"x": x, "a": a, "y": a + np.sin(3 * x) + spread * rng.normal(size=n)})
    log = cdm.Log.from_frame(frame, action="a", reward="y", state="x")
    found = SensitivityBounds(odds_ratio=ratio, overturn=False).estimate(log, EFFECT)
    reach = (
        (ratio - 1 / ratio) * stats.norm.pdf(stats.norm.ppf(ratio / (1 + ratio))) * spread.mean()
    )
    slack = 2 * (found.upper - found.bounds[1])  # 3.3 standard errors
    assert found.bounds == pytest.approx((1 - reach, 1 + reach), abs=slack)


@pytest.mark.parametrize("logged_steps", [1, 10])
def test_an_odds_ratio_of_one_is_fitted_q_evaluation(logged_steps):
    env = gym.make("cdm/ContinuousConfoundedMDP-v0", horizon=logged_steps)
    log = cdm.collect(env, 2000 // logged_steps, 0)
    question = cdm.Effect(cdm.Always(1), cdm.Always(0), horizon=10)
    found = SensitivityBounds(odds_ratio=1).estimate(log, question)
    assert found.bounds == pytest.approx([FQE().estimate(log, question).value] * 2, abs=1e-6)
