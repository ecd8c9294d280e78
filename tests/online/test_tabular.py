"""The tabular, regime and belief agents: each learns, and the known patterns appear."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cdm_envs as cdm
from cdm_agents.online.exploration import epsilon_greedy, greedy
from cdm_agents.online.hidden_model import HiddenModel, baum_welch
from cdm_envs.interfaces.registration import model_of

CONTROL = (
    *("q-learning", "double-q-learning", "sarsa", "mc-control", "off-policy-mc"),
    *("reinforce", "reinforce-baseline", "actor-critic", "count-bonus", "psrl"),
)


def shortfall(env, policy):
    best, value = (cdm.truth(env, q, 20_000) for q in (cdm.OptimalValue(), cdm.Value(policy)))
    return best.value - value.value


def episodes_of(log):
    for first, end in itertools.pairwise(log.starts):
        yield list(
            zip(*(x[first:end] for x in (log.observations, log.actions, log.rewards)), strict=True)
        )


@pytest.mark.parametrize(
    ("name", "env"),
    [
        *((name, model_of("MDP", horizon=4, gamma=1.0)) for name in CONTROL),
        *(("online-a-learning", env) for env in ("DTR", "NonRegularDTR", "CD4")),
    ],
)
def test_learns_against_the_true_optimum(name, env):
    training, at_random = cdm.train(env, name, 2000, runs=3), shortfall(env, cdm.Uniform())
    assert training.regret[:, -200:].mean() < training.regret[:, :50].mean()
    assert np.mean([shortfall(env, training.policy(run)) for run in range(3)]) < 0.25 * at_random


@pytest.mark.parametrize("env", ["MDP", model_of("MDP", gamma=1.0)])
def test_every_run_of_q_learning_nears_the_optimum(env):
    training, at_random = cdm.train(env, "q-learning", 2000, runs=5), shortfall(env, cdm.Uniform())
    assert training.regret[:, -200:].mean() < 0.25 * at_random
    assert max(shortfall(env, training.policy(run)) for run in range(5)) < 0.2 * at_random


@pytest.mark.parametrize("name", [*CONTROL, "every-visit-mc", "belief-agent"])
def test_a_run_is_the_same_in_any_company(name):
    together = cdm.train("MaximizationBias", name, 70, runs=3)
    assert together.log(2) == cdm.train("MaximizationBias", name, 70, together.seeds[2]).log()


@pytest.mark.parametrize("name", ["td-0", "first-visit-mc", "every-visit-mc"])
def test_prediction_finds_the_values_beyond_the_truncation(name):
    env, target = model_of("MDP", gamma=0.7), np.eye(3)[np.arange(8) % 3] * 0.7 + 0.1
    agent = cdm.method(name, target=target)
    cdm.train(env, agent, 500, runs=30)
    values = agent.values[:, 0]
    errors = values.mean(axis=0) - cdm.policy_evaluation(env, target, horizon=math.inf).values
    assert (np.abs(errors) < 4 * values.std(axis=0, ddof=1) / math.sqrt(30)).all()


@pytest.mark.parametrize("first_visit", [True, False])
def test_monte_carlo_values_are_mean_returns(first_visit):
    env = cdm.from_tables([[[0.7, 0.3]], [[0, 1]]], np.ones((2, 1)), 0, 500, 0.9, terminal=[1])
    agent = cdm.method("first-visit-mc", first_visit=first_visit)
    lengths = cdm.train(env, agent, 50).log().lengths
    left = lengths if first_visit else np.concatenate([np.arange(n) + 1 for n in lengths])
    np.testing.assert_allclose(agent.values[0, 0], [np.mean(10 * (1 - 0.9**left)), np.nan])


def test_q_learning_is_the_textbook_update():
    agent = cdm.method("q-learning", epsilon=0.3, step_size=0.2)
    log = cdm.train("MDP", agent, 40, runs=2).log(1)
    q = np.zeros((8, 3))
    for row, (state, action) in enumerate(zip(log.observations, log.actions, strict=True)):
        assert log.propensities[row] == pytest.approx(0.1 + 0.7 * greedy(q[state])[action])
        target = log.rewards[row] + log.gamma * q[log.next_observations[row]].max()
        q[state, action] += 0.2 * (target - q[state, action])
    np.testing.assert_allclose(agent.values[1, 0], q)


@pytest.mark.parametrize(("env", "stages"), [("MDP", 10), ("Sepsis", 1)])
def test_with_no_discount_stages_are_kept_only_if_nothing_terminates(env, stages):
    agent = cdm.method("q-learning")
    cdm.train(model_of(env, gamma=1.0), agent, 1)
    assert agent.values.shape[1] == stages


def test_sarsa_is_the_textbook_update():
    agent, q = cdm.method("sarsa", epsilon=0.3, step_size=0.2), np.zeros((8, 3))
    log = cdm.train("MDP", agent, 30, runs=2).log(1)
    for steps, last in zip(episodes_of(log), log.final_observations, strict=True):
        for (s, a, r), (following, then, _) in itertools.pairwise([*steps, (last, None, 0)]):
            chances = 0.1 + 0.7 * greedy(q[following]) if then is None else np.eye(3)[then]
            q[s, a] += 0.2 * (r + log.gamma * chances @ q[following] - q[s, a])
    np.testing.assert_allclose(agent.values[1, 0], q)


def test_reinforce_is_the_textbook_update():
    agent, theta = cdm.method("reinforce", step_size=0.05), np.zeros((4, 8, 3))
    log = cdm.train(model_of("MDP", horizon=4, gamma=1.0), agent, 30, runs=2).log(1)
    for steps in episodes_of(log):
        for t, (s, a, _) in enumerate(steps):
            odds, earned = np.exp(theta[t, s]), sum(step[2] for step in steps[t:])
            theta[t, s] += 0.05 * earned * (np.eye(3)[a] - odds / odds.sum())
    np.testing.assert_allclose(agent.values[1], theta)


def test_off_policy_monte_carlo_values_the_greedy_policy_and_not_its_play():
    env = model_of("Gridworld", horizon=2, gamma=1.0)
    best, played = cdm.value_iteration(env), cdm.policy_evaluation(env, cdm.Uniform())
    apart = np.abs(best.action_values - played.action_values).mean()
    for name, solution in (("off-policy-mc", best), ("mc-control", played)):
        agent = cdm.method(name, epsilon=1)
        cdm.train(env, agent, 5000)
        assert np.abs(agent.values[0, 0] - solution.action_values).mean() < apart / 3


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("q-learning", [0.499, 0.874, 0.941, 0.825, 0.469, 0.157, 0.118]),
        ("double-q-learning", [0.496, 0.449, 0.282, 0.138, 0.093, 0.074, 0.067]),
    ],
)
def test_the_maximisation_bias_curves(name, published):
    """The shares are those of 20,000 runs of Example 6.7 of Sutton and Barto."""
    runs, agent = 1500, cdm.method(name, epsilon=0.1, step_size=0.1)
    left = cdm.train("MaximizationBias", agent, 300, runs=runs).regret / 0.1
    found, share = left.mean(axis=0)[[0, 9, 19, 49, 99, 199, 299]], np.array(published)
    assert (abs(found - share) < 3.5 * np.sqrt(share * (1 - share) * (1 / runs + 1 / 20_000))).all()


def test_directed_exploration_solves_river_swim_and_dithering_does_not():
    best = cdm.truth("RiverSwim", cdm.OptimalValue()).value
    dithering = cdm.train("RiverSwim", cdm.method("q-learning", epsilon=0.1), 300, runs=10)
    assert dithering.regret[:, -50:].mean() > 0.8 * best
    for name in ("count-bonus", "psrl"):
        assert cdm.train("RiverSwim", name, 300, runs=10).regret[:, -50:].mean() < 0.05 * best


def test_online_a_learning_recovers_the_cd4_contrasts():
    agent = cdm.method("online-a-learning", epsilon=0.5)
    training = cdm.train("CD4", agent, 2000, runs=20)
    contrasts = np.array([training.policy(run).contrasts[:, 1] for run in range(20)])
    # Columns: 1, stage, first count, first treatment, second count.
    errors = contrasts.mean(axis=0) - [[250, 0, -1, 0, 0], [720, 0, 0, 0, -2]]
    assert (abs(errors) <= 4 * contrasts.std(axis=0, ddof=1) / math.sqrt(20)).all()


def test_memory_beats_no_memory_on_tiger():
    training, best = cdm.train("Tiger", "belief-agent", 500, runs=3), 6.6934
    tables = itertools.product(range(3), repeat=3)
    without = max(cdm.truth("Tiger", cdm.Value(np.array(table))).value for table in tables)
    for run in range(3):
        assert training.policy(run).has_memory
        value = cdm.truth("Tiger", cdm.Value(training.policy(run))).value
        assert value > without + 0.75 * (best - without)


def test_baum_welch_agrees_with_summing_over_paths():
    model = HiddenModel.guess(np.random.default_rng(0), 2, 3, 4, 2)
    episode = [(2, 0, 1), (0, 3, 0), (1, 1, 1)]
    joint = np.ones((1, 3, 3, 3))
    for path in np.ndindex(joint.shape):
        for (a, r, o), (z, to) in zip(episode, itertools.pairwise(path), strict=True):
            joint[path] *= model.payoffs[a, z, r] * model.moves[a, z, to] * model.shows[a, to, o]
    fit = baum_welch(model, np.array(episode * 2), 1)
    assert fit.likelihood == pytest.approx(2 * math.log(joint.sum()))
    np.testing.assert_allclose(fit.hindsight[[1, 4]], [joint.sum((0, 2, 3)) / joint.sum()] * 2)


@pytest.mark.parametrize(
    ("name", "env", "need"),
    [
        *((name, "CartPole-v1", "finite states") for name in (*CONTROL, "td-0", "belief-agent")),
        ("sarsa", "Pendulum-v1", "finite set of actions"),
        ("psrl", "Sepsis", "at most"),
        ("belief-agent", "Sepsis", "at most"),
        ("online-a-learning", "MDP", "fixed number of stages"),
    ],
)
def test_an_unsuitable_problem_is_refused(name, env, need):
    with pytest.raises(cdm.NotApplicable, match=need):
        cdm.train(env, name, 1)


@pytest.mark.parametrize("name", ["q-learning", "reinforce", "td-0", "psrl"])
def test_drift_and_interference_break_its_assumptions(name):
    assumed = cdm.method(name).assumes
    assert assumed <= model_of("MDP").assumptions()
    assert assumed - model_of("MDP", drift=1).assumptions() == {"stationary"}
    assert assumed - model_of("Vaccination").assumptions() == {"no-interference"}


@pytest.mark.parametrize(("option", "value"), [("epsilon", 1.5), ("step_size", math.nan)])
def test_a_bad_option_is_named(option, value):
    with pytest.raises(cdm.InputError, match=f"{option} must be"):
        cdm.method("q-learning", **{option: value})


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=6), st.floats(0, 1))
def test_epsilon_greedy_mixes_uniform_with_the_ties(scores, epsilon):
    scores, out = np.array(scores, float), np.empty(len(scores))
    epsilon_greedy(scores, epsilon, out)
    np.testing.assert_allclose(out, epsilon / len(scores) + (1 - epsilon) * greedy(scores))
