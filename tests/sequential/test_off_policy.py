import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import cdm_envs as cdm
from cdm_agents.sequential.factors import FactoredModel
from cdm_agents.sequential.markov_check import history_matters
from cdm_envs.core.assumption import Assumption
from cdm_envs.envs.mdp.sepsis import physician

from .test_sequential_estimators import BY_STATE, EFFECT, Switcher, assert_near_truth, cut_at_random

WEIGHTING = ["tis", "wtis", "wpdis", "dr", "regime-ipw", "regime-aipw"]
MARKOV = ["model-based", "mql", "mis", "drl"]


def estimate(name, log, question, **options):
    return cdm.method(name, **options).estimate(log, question)


@pytest.mark.parametrize("name", [*WEIGHTING, *MARKOV, "auto"])
@pytest.mark.parametrize(
    ("env_id", "setting", "question", "change"),
    [
        ("MDP", {"horizon": 4}, cdm.Value(BY_STATE, gamma=0.5, horizon=3), None),
        ("MDP", {"horizon": 3}, cdm.Value(BY_STATE), lambda log: cut_at_random(log, 0.3)),
        ("MaximizationBias", {}, EFFECT, lambda log: log.replace(propensities=None)),
        ("DTR", {"horizon": 2}, EFFECT, lambda log: log.replace(propensities=None)),
    ],
)
def test_agrees_with_the_truth(name, env_id, setting, question, change):
    env = gym.make(f"cdm/{env_id}-v0", **setting)
    log = cdm.collect(env, 5000, seed=0)
    log = change(log) if change else log
    found = estimate(name, log, question)
    assert_near_truth(found, env, question)
    assert {"effective sample size", "largest weight", "share clipped"} <= set(found.diagnostics)
    if name in WEIGHTING:
        assert (found.diagnostics["propensities"] == "estimated") == (log.propensities is None)


@pytest.mark.parametrize("name", MARKOV)
@pytest.mark.parametrize("env_id", ["MDP", "MobileHealth"])
def test_an_infinite_horizon(name, env_id):
    env = gym.make(f"cdm/{env_id}-v0", horizon=5)
    question = cdm.Value(cdm.Always(1), gamma=0.6, horizon=math.inf)
    assert_near_truth(estimate(name, cdm.collect(env, 1000, seed=0), question), env, question)


def test_the_formulas_on_ragged_episodes():
    log, table = cdm.collect("cdm/Sepsis-v0", 200, seed=0), 0.9 * physician() + 0.1 / 8
    q, discounts = np.random.default_rng(0).normal(size=table.shape), 0.9 ** np.arange(20)
    ratios, rewards, taken, means = np.ones((200, 20)), *np.zeros((3, 200, 20))
    place, cells = (log.trajectory, log.t), (log.observations, log.actions)
    ratios[place], rewards[place] = table[cells] / log.propensities, log.rewards
    taken[place], means[place] = q[cells], (table * q).sum(1)[log.observations]
    weights, doubly = ratios.cumprod(1), 0
    for t in reversed(range(20)):
        doubly = means[:, t] + ratios[:, t] * (rewards[:, t] + 0.9 * doubly - taken[:, t])
    question, returns = cdm.Value(table, gamma=0.9), rewards @ discounts
    for name, value in {
        "tis": np.mean(weights[:, -1] * returns),
        "wtis": np.average(returns, weights=weights[:, -1]),
        "pdis": np.mean(weights * rewards @ discounts),
        "wpdis": np.average(rewards, axis=0, weights=weights) @ discounts,
    }.items():
        assert estimate(name, log, question).value == pytest.approx(value)
    for given in (q, q[log.observations]):
        assert estimate("dr", log, question, q_values=given).value == pytest.approx(doubly.mean())
    with pytest.raises(cdm.InputError, match="q_values must have shape"):
        estimate("dr", log, question, q_values=q[1:])


@pytest.mark.parametrize(
    ("name", "options"),
    [("wtis", {}), ("wpdis", {}), ("mis", {}), ("msm", {}), ("msm", {"model": "cumulative"})],
)
@pytest.mark.parametrize("logged", [True, False])
def test_the_standard_error_is_the_jackknifes(name, options, logged):
    n, question = 250, cdm.Value(cdm.Always(1))
    log = cdm.collect(gym.make("cdm/MDP-v0", horizon=2, states=2, actions=2), n, seed=0)
    # The default model's choice of terms jumps as rows go, which a jackknife takes for variance.
    method = cdm.method(name, propensity_model=None if logged else "linear", **options)
    left_out = [method.estimate(log.take(np.r_[:i, i + 1 : n]), question).value for i in range(n)]
    jackknife = np.std(left_out) * math.sqrt(n - 1)
    assert method.estimate(log, question).stderr == pytest.approx(jackknife, rel=0.1)


def test_those_that_coincide_on_tables():
    log = cdm.collect("cdm/MDP-v0", 300, seed=0).replace(propensities=None)
    question = cdm.Value(BY_STATE)
    for name, options in [("mis", {}), ("mql", {}), ("model-based", {}), ("drl", {"folds": 1})]:
        found = estimate(name, log, question, **options)
        assert found.value == pytest.approx(estimate("fqe", log, question).value)


@pytest.mark.parametrize(
    ("name", "other", "alone"),
    [
        ("dr", "propensity_model", ("fqe", "wpdis")),
        ("regime-aipw", "propensity_model", ("g-formula", "regime-ipw")),
        ("drl", "weight_model", ("fqe", None)),
    ],
)
def test_either_nuisance_may_be_wrong(name, other, alone):
    env = gym.make("cdm/DTR-v0", horizon=2)
    log, true = cdm.collect(env, 8000, seed=0), cdm.truth(env, EFFECT).value
    blind = [log.spaces.observed[0]]
    for option, single in zip(("outcome_model", other), alone, strict=True):
        assert_near_truth(estimate(name, log, EFFECT, **{option: blind}), env, EFFECT)
        if single:
            fooled = estimate(single, log, EFFECT, **{option: blind})
            assert abs(fooled.value - true) > 4 * fooled.stderr
    fooled = estimate(name, log, EFFECT, outcome_model=blind, **{other: blind})
    assert abs(fooled.value - true) > 4 * fooled.stderr


@pytest.mark.parametrize("name", ["dr", "drl", "regime-aipw"])
def test_a_scikit_learn_model_gets_an_interval(name):
    env = gym.make("cdm/DTR-v0", horizon=2)
    found = estimate(name, cdm.collect(env, 5000, seed=0), EFFECT, outcome_model=LinearRegression())
    assert_near_truth(found, env, EFFECT)


@pytest.mark.parametrize("name", [*WEIGHTING, *MARKOV, "auto"])
def test_an_action_that_is_never_logged_gets_no_interval(name):
    log = cdm.collect("cdm/Sepsis-v0", 200, seed=0, policy=cdm.Always(0))
    try:
        assert math.isnan(estimate(name, log, EFFECT).lower)
    except cdm.NotApplicable as error:
        assert "never takes" in str(error)


def test_the_two_period_table(two_periods):
    log = two_periods
    for regime in itertools.product([0, 1], repeat=2):
        question = cdm.Value(np.eye(2)[list(regime), None].repeat(2, axis=1))
        for name, options in [("regime-ipw", {}), ("regime-aipw", {"folds": 1}), ("msm", {})]:
            assert estimate(name, log, question, **options).value == pytest.approx(60, abs=1e-9)
        assert estimate("auto", log, question).value == pytest.approx(60, abs=1e-9)
        assert estimate("regime-aipw", log, question).value == pytest.approx(60, abs=0.01)
    line = estimate("msm", log, question, model="cumulative").diagnostics["coefficients"]
    assert list(line.values()) == pytest.approx([60, 0], abs=1e-9)


def test_a_structural_model_takes_ragged_episodes_and_only_fixed_courses():
    env = gym.make("cdm/MaximizationBias-v0", actions=2)
    log = cdm.collect(env, 5000, seed=0)
    assert_near_truth(estimate("msm", log, EFFECT), env, EFFECT)
    assert Assumption.CUMULATIVE in cdm.method("msm", model="cumulative").assumptions(log)
    with pytest.raises(cdm.NotApplicable, match="ignores what it sees"):
        estimate("msm", cdm.collect("cdm/MDP-v0", 100, seed=0), cdm.Value(BY_STATE))


def test_the_factored_model_finds_the_parents_and_beats_importance_sampling():
    assert (
        "next diabetic | diabetic;" in FactoredModel(cdm.collect("cdm/Sepsis-v0", 300)).describe()
    )
    question = cdm.Value(0.7 * physician() + 0.3 / 8)
    true, errors = cdm.truth("cdm/Sepsis-v0", question).value, []
    for seed in range(8):
        log = cdm.collect("cdm/Sepsis-v0", 1000, seed=seed)
        found = estimate("auto", log, question)
        assert abs(found.value - true) < 4 * found.stderr
        errors.append([found.value - true, estimate("pdis", log, question).value - true])
    ours, theirs = np.linalg.norm(errors, axis=0)
    assert ours < theirs / 2


@pytest.mark.parametrize(
    ("env_id", "setting", "matters"),
    [
        ("MDP", {}, False),
        ("MDP", {"memory": 1.0}, True),
        ("MobileHealth", {}, False),
        ("MobileHealth", {"memory": 1.0}, True),
        ("Sepsis", {}, False),
        ("Tiger", {}, True),
    ],
)
def test_the_check_of_the_markov_property(env_id, setting, matters):
    log = cdm.collect(gym.make(f"cdm/{env_id}-v0", **setting), 2000, seed=0)
    assert history_matters(log) == matters


@pytest.mark.parametrize(
    ("env_id", "question", "chosen"),
    [
        ("ContextualBandit", EFFECT, "aipw"),
        ("Interference", EFFECT, "exposure-hajek"),
        ("ConfoundedMDP", EFFECT, "front-door"),
        ("POMDP", EFFECT, "proximal"),
        ("DTR", EFFECT, "g-formula"),
        ("MDP", cdm.Value(Switcher()), "regime-aipw"),
        ("Tiger", cdm.Value(cdm.Uniform()), "regime-aipw"),
        ("MDP", cdm.Value(BY_STATE, horizon=math.inf), "fqe"),
    ],
)
def test_auto_says_what_it_chose(env_id, question, chosen):
    log, auto = cdm.collect(f"cdm/{env_id}-v0", 1000, seed=0), cdm.method("auto")
    found = auto.estimate(log, question)
    assert found.diagnostics["method"] == chosen
    assert found.value == estimate(chosen, log, question).value
    assert found.diagnostics["assumes"] == ", ".join(sorted(auto.assumptions(log, question)))


@pytest.mark.parametrize(("env_id", "horizon"), [("MDP", 4), ("DTR", 2)])
def test_fqe_answers_by_state(env_id, horizon):
    log = cdm.collect(gym.make(f"cdm/{env_id}-v0", horizon=horizon), 1000, seed=0)
    firsts, policy = log.observations[log.starts[:-1]], cdm.Always(1)
    values = estimate("fqe", log, cdm.StateValues(policy, firsts)).value
    assert values.mean() == pytest.approx(estimate("fqe", log, cdm.Value(policy)).value)
    q = estimate("auto", log, cdm.ActionValues(policy, firsts)).value
    assert q[:, 1] == pytest.approx(values)
    effects = estimate("fqe", log, cdm.ConditionalEffect(policy, cdm.Always(0), firsts)).value
    assert effects.mean() == pytest.approx(estimate("fqe", log, EFFECT).value)


def test_fqes_action_values_approach_the_truth():
    question = cdm.ActionValues(BY_STATE, horizon=3)
    found = estimate("fqe", cdm.collect("cdm/MDP-v0", 10_000, seed=0), question).value
    true = cdm.truth("cdm/MDP-v0", question).value
    assert question.distance(found, true) < 0.1 * true.std()


@pytest.mark.parametrize(
    ("name", "simpler"), [("fqe", "direct"), ("g-formula", "direct"), ("drl", "aipw")]
)
def test_a_single_decision_gets_the_one_stage_answer(name, simpler):
    log, question = cdm.collect("NieWager", 1000), cdm.Effect(cdm.Always(1), cdm.Always(0))
    found, expected = (cdm.method(each).estimate(log, question) for each in (name, simpler))
    assert found.interval == expected.interval


def test_the_g_formula_does_not_take_a_states_factors_to_add_up():
    found = cdm.method("g-formula").estimate(
        cdm.collect("Gridworld", 5000), cdm.Value(cdm.Uniform())
    )
    assert abs(found.value - cdm.truth("Gridworld").value) < 4 * found.stderr


def test_the_g_formula_adds_little_error_where_some_cells_are_empty():
    errors = []
    for seed in range(8):
        log, question = cdm.collect("Gridworld", 1000, seed), cdm.Value(cdm.Uniform())
        whole, markov = (cdm.method(name).estimate(log, question) for name in ("g-formula", "fqe"))
        errors.append((whole.value - markov.value) / whole.stderr)
    # FQE is efficient here, so the difference varies less than the g-formula itself.
    assert np.mean(np.square(errors)) < 1


@pytest.mark.parametrize(
    ("name", "setting"), [("dr", {"chart": False}), ("wtis", {"assignment": "smart", "horizon": 4})]
)
def test_few_effective_episodes_still_give_intervals_that_cover(name, setting):
    env = {"id": "DTR", "parameters": setting}
    line = cdm.benchmark([env], name, 1000, 150, workers=0, progress=False).summary.iloc[0]
    assert line.intervals > 135
    assert line.coverage > 0.95 - 3 * math.sqrt(0.95 * 0.05 / line.intervals)
