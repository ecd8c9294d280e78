"""Each kind of truth, against a computation that shares none of its code."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import cdm_envs as cdm
from cdm_envs import Always, Uniform
from cdm_envs.core.role import Role
from cdm_envs.envs.bandit.contextual import ContextualBandit
from cdm_envs.envs.confounded.mdp import ConfoundedMDP
from cdm_envs.envs.dtr.course import TreatmentCourse
from cdm_envs.envs.mdp.random import RandomMDP
from cdm_envs.envs.pomdp.random import RandomPOMDP

ONE, ZERO = Always(1), Always(0)


def assert_close(estimate, expected):
    assert np.all(abs(estimate.value - expected) <= 4 * estimate.stderr + 1e-9)


def assert_mean(terms, expected):
    assert_close(cdm.Estimate.mean_of(np.asarray(terms)), expected)


def _mediate(state, action, mediated, noise):
    mediator = 0.5 * state[0] + mediated + cdm.normal(noise, 0)
    reward = state[0] + action * (1 + state[1]) + (2 + action) * mediator
    state[0], state[2] = 0.5 * state[0] + action + 0.3 * mediator, mediator
    return reward, False


class Linear(cdm.Model):
    """u is hidden, and is half of the first x plus noise. The logging policy treats where u > 0."""

    horizon: int = 1
    coarse: bool = False

    def variables(self):
        return {"x": Role.OBSERVED, "u": Role.HIDDEN, "m": Role.MEDIATOR}

    def start(self, state, noise):
        x = cdm.normal(noise, 0)
        state[0] = np.sign(x) if self.coarse else x
        state[1] = 0.5 * state[0] + cdm.normal(noise, 1)

    def behave(self, state, t, noise):
        return int(state[1] > 0), 1.0

    def step(self, state, action, t, noise):
        return _mediate(state, action, action, noise)

    def crossed_step(self, state, action, mediated, t, noise):
        return _mediate(state, action, mediated, noise)

    def hidden_given(self, states, rng):
        states[:, 1] = 0.5 * states[:, 0] + rng.normal(size=len(states))
        return states


class Unhooked(Linear):
    def hidden_given(self, states, rng):
        return None


class Forgetful(cdm.Policy):
    """Has a memory, and takes action 1 regardless."""

    def first_memory(self, n):
        return np.zeros(n)

    def remember(self, seen, actions, rewards):
        return seen.memory

    def decide(self, seen):
        return np.ones(len(seen), int)


def test_a_conditional_effect_follows_a_hidden_variable_or_is_refused():
    x = np.array([1.0, -1.0, 1.0])
    question, expected = cdm.ConditionalEffect(ONE, ZERO, x), 1 + 0.5 * x + 3 + 0.5 * x
    assert_close(cdm.truth(Linear(), question, 4000), expected)
    assert_close(cdm.truth(Unhooked(coarse=True), question, 4000), expected)
    with pytest.raises(cdm.NotApplicable, match="hidden_given"):
        cdm.truth(Unhooked(), question)


def test_a_conditional_effect_from_action_values_is_exact():
    model = ContextualBandit(reward="nonlinear")
    log = cdm.collect(model, 50)
    found = cdm.truth(model, cdm.ConditionalEffect(ONE, ZERO, log.observations))
    outcomes = cdm.potential_outcomes(model, log)
    assert found.exact
    assert found.value == pytest.approx((outcomes[1] - outcomes[0]).to_numpy())
    assert outcomes.to_numpy()[np.arange(50), log.actions] == pytest.approx(log.rewards)


def test_values_at_states_over_stages_match_replays():
    model = TreatmentCourse()
    log = cdm.collect(model, 20)
    states = log.observations[log.starts[:-1]]
    outcomes = cdm.potential_outcomes(model, log, {"always": ONE, "never": ZERO})
    # All noise but the later markers cancels, and those have mean zero.
    c, cost = model.coefficients, model.solution.severity_cost
    later = c.response * log.observations[:, 2].reshape(20, 3)[:, 1:] @ cost[2:]
    found = cdm.truth(model, cdm.ConditionalEffect(ONE, ZERO, states), 1000)
    assert_close(found, (outcomes["always"] - outcomes["never"]).to_numpy() - later)
    best, never = (cdm.truth(model, cdm.ActionValues(p, states), 1000) for p in (None, ZERO))
    assert best.exact
    assert_close(
        never,
        -cost[0] * states[:, [1]]
        + [0, 1] * (cost[1] * (c.relief + c.response * states[:, [2]]) - c.toxicity),
    )
    assert (best.value > never.value).all()
    with pytest.raises(cdm.InputError, match="'stage' always starts at 0"):
        cdm.truth(model, cdm.StateValues(states=log.observations))


@pytest.mark.parametrize("model", [ConfoundedMDP(horizon=4), RandomPOMDP(horizon=4)], ids=type)
def test_finite_values_at_states_match_episodes(model):
    states, actions = (
        cdm.truth(model, kind(Uniform())) for kind in (cdm.StateValues, cdm.ActionValues)
    )
    log = cdm.collect(model, 20_000, policy=Uniform())
    first, taken = log.observations[log.starts[:-1]], log.actions[log.starts[:-1]]
    assert states.exact and actions.exact
    for (state, action), value in np.ndenumerate(actions.value):
        assert_mean(log.returns()[(first == state) & (taken == action)], value)
    assert states.value == pytest.approx(actions.value.mean(axis=1))
    simulated = cdm.truth(model, cdm.ConditionalEffect(Forgetful(), ZERO, None), 4000)
    assert "too large" in simulated.diagnostics["not exact"]
    assert_close(simulated, cdm.truth(model, cdm.ConditionalEffect(ONE, ZERO, None)).value)


@pytest.mark.parametrize("model", [RandomMDP(gamma=0.9), ConfoundedMDP()], ids=type)
def test_infinite_horizons_match_value_iteration(model):
    tables = model.tables
    settle, moves = tables.settle.toarray(), tables.moves.toarray()
    moves = np.einsum("su,uan->san", settle, moves.reshape(-1, tables.actions, tables.states))
    for policy, summary in ((None, np.max), (Uniform(), np.mean)):
        q = np.zeros((tables.states, tables.actions))
        for _ in range(400):
            q = settle @ tables.rewards + 0.9 * moves @ summary(q, axis=1)
        whole = (
            cdm.Value(policy, horizon=math.inf) if policy else cdm.OptimalValue(horizon=math.inf)
        )
        assert_close(cdm.truth(model, whole), tables.initial @ summary(q, axis=1))
        assert_close(cdm.truth(model, cdm.ActionValues(policy, horizon=math.inf)), q)
        assert_close(
            cdm.truth(model, cdm.StateValues(policy, horizon=math.inf)), summary(q, axis=1)
        )


def test_the_effect_on_the_treated_sees_who_is_treated():
    # Var u = 1.25, E[u | u > 0] is half-normal, and E[x | u] = 0.4 u.
    u = math.sqrt(1.25 * 2 / math.pi)
    assert_close(cdm.truth(Linear(), cdm.EffectOnTreated(), 40_000), 4 + u + 0.5 * 0.4 * u)
    assert_close(cdm.truth(Linear(), cdm.EffectOnTreated(ZERO, ONE), 40_000), -4 + 1.2 * u)

    model = ContextualBandit(actions=2)
    c = model.coefficients
    risk, _ = integrate.quad(
        lambda z: 2 * z * stats.norm.pdf(z) * 0.8 * special.expit(2 * z), -9, 9
    )
    expected = np.diff(c.intercepts + c.slopes @ c.risk * risk)[0]
    assert_close(cdm.truth(model, cdm.EffectOnTreated(), 40_000), expected)

    model = ConfoundedMDP(horizon=1, confounding=0.0)
    log, found = cdm.collect(model, 40_000), cdm.truth(model, cdm.EffectOnTreated())
    outcomes = cdm.potential_outcomes(model, log)[log.actions == 1]
    assert found.exact
    assert_mean(outcomes[1] - outcomes[0], found.value)
    with pytest.raises(cdm.NotApplicable, match="one decision"):
        cdm.truth(ConfoundedMDP(), cdm.EffectOnTreated())


@pytest.mark.parametrize(("horizon", "gamma"), [(1, 1.0), (4, 0.9), (math.inf, 0.5)])
def test_natural_effects_match_the_recursion_for_means(horizon, gamma):
    def value(action, mediated):
        x = total = 0.0
        for t in range(min(horizon, 60)):
            m = 0.5 * x + mediated
            total += gamma**t * (x + action + (2 + action) * m)
            x = 0.5 * x + action + 0.3 * m
        return total

    def truth(kind):
        return cdm.truth(Linear(horizon=4), kind(ONE, ZERO, gamma, horizon), 5000)

    assert_close(truth(cdm.NaturalDirectEffect), value(1, 0) - value(0, 0))
    assert_close(truth(cdm.NaturalIndirectEffect), value(1, 1) - value(1, 0))
    assert_close(truth(cdm.Effect), value(1, 1) - value(0, 0))


@pytest.mark.parametrize("horizon", [1, 5, math.inf])
def test_finite_natural_effects_follow_the_mediator(horizon):
    def truth(kind, mediator, policy=ONE, baseline=ZERO):
        found = cdm.truth(ConfoundedMDP(mediator=mediator), kind(policy, baseline, None, horizon))
        assert found.exact
        return found.value

    assert truth(cdm.NaturalDirectEffect, "valid") == pytest.approx(0, abs=1e-9)
    assert truth(cdm.NaturalIndirectEffect, "valid") == pytest.approx(truth(cdm.Effect, "valid"))
    # Three quarters of the effect go round an invalid mediator.
    same = truth(cdm.Effect, "invalid", np.tile([0.25, 0.75], (4, 1)))
    assert truth(cdm.NaturalDirectEffect, "invalid") == pytest.approx(same)
    assert truth(cdm.NaturalDirectEffect, "invalid", Uniform(), Uniform()) == pytest.approx(0)
    with pytest.raises(cdm.NotApplicable, match="need a mediator"):
        truth(cdm.NaturalDirectEffect, "off")
