import pickle
import tracemalloc

import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import cdm_envs as cdm
from cdm_agents import AIPW, IPW, SNIPW, TMLE, Direct, KernelDR, KernelIPW, Matching, Naive
from cdm_agents.inference import mean_with_interval
from cdm_agents.one_stage.base import too_few_rows
from cdm_agents.one_stage.kernel import _kernel
from cdm_envs.core.spaces import Spaces

EFFECT = cdm.Effect(cdm.Always(1), cdm.Always(0))
MATCHING = ["matching", "propensity-matching", "prognostic-matching", "double-score-matching"]
ROBUST = ["aipw", "tmle", "switch-dr", "shrinkage-dr"]


def table(x, actions, rewards, spaces=None, **more):
    n = len(actions)
    return cdm.Log(
        spaces=spaces or Spaces(("x0",), 2),
        starts=np.arange(n + 1),
        observations=x if spaces else np.reshape(x, (n, 1)) * 1.0,
        actions=np.asarray(actions, int),
        rewards=np.asarray(rewards, float),
        ended=np.ones(n, bool),
        horizon=1,
        **more,
    )


def logs(env, episodes, runs):
    pool = cdm.collect(env, episodes=episodes * runs, seed=0)
    return [pool.take(part) for part in np.arange(len(pool)).reshape(runs, -1)]


def assert_covers(found, truth):
    given = [one for one in found if np.isfinite(one.lower)]
    assert len(given) > 0.9 * len(found)
    covered = np.mean([one.lower <= truth <= one.upper for one in given])
    assert covered > 0.95 - 3 * np.sqrt(0.95 * 0.05 / len(given))


def near(found, truth):
    return abs(found.value - truth.value) < 4 * np.hypot(found.stderr, truth.stderr)


@pytest.mark.parametrize("name", ["direct", "ipw", "snipw", *ROBUST, *MATCHING])
def test_three_arms_and_the_treated(name):
    env = gymnasium.make("cdm/ContextualBandit-v0", actions=3, features=3, reward="nonlinear")
    log = cdm.collect(env, episodes=4000, seed=0)
    method = pickle.loads(pickle.dumps(cdm.method(name)))
    for question in (EFFECT, cdm.Value(cdm.Uniform()), cdm.EffectOnTreated()):
        found = method.estimate(log, question)
        assert near(found, cdm.truth(env, question))
        assert {"effective sample size", "largest weight", "share clipped"} <= set(
            found.diagnostics
        )
        again = method.estimate(log.take(np.arange(4000)[::-1]), question)
        assert again.interval == pytest.approx(found.interval, abs=1e-3)


@pytest.mark.parametrize("setup", "ABCD")
def test_default_models_are_right_on_nie_and_wagers_designs(setup):
    env = gymnasium.make("cdm/NieWager-v0", setup=setup)
    log = cdm.collect(env, episodes=10_000, seed=0)
    for question in (EFFECT, cdm.EffectOnTreated()):
        truth = cdm.truth(env, question)
        assert near(AIPW().estimate(log, question), truth)
        for method in (Direct(), SNIPW()):
            assert near(method.estimate(log.replace(propensities=None), question), truth)


@pytest.mark.parametrize("levels", [4, 60])
def test_saturated_models_all_give_the_stratified_effect_on_the_treated(levels):
    rng = np.random.default_rng(0)
    s = rng.integers(levels, size=20_000)
    a = rng.random(len(s)) < 0.2 + 0.6 * s / levels
    y = (1 + a) * 4 * s / levels + rng.normal(size=len(s))
    control = np.array([y[~a & (s == k)].mean() for k in range(levels)])[s]
    share = np.array([a[s == k].mean() for k in range(levels)])[s]
    effect = (y - control)[a].mean()
    influence = np.where(a, y - control - effect, -share / (1 - share) * (y - control)) / a.mean()
    log = table(s, a, y, Spaces(("state",), 2, states=levels))
    for method in (Direct(), IPW(), SNIPW(), Matching()):
        found = method.estimate(log, cdm.EffectOnTreated())
        assert found.value == pytest.approx(effect, abs=1e-5)
        assert found.stderr == pytest.approx(influence.std() / np.sqrt(len(s)), rel=0.01)


def test_matching_agrees_with_comparing_all_pairs():
    log = cdm.collect(gymnasium.make("cdm/ContextualBandit-v0", actions=2), episodes=300, seed=0)
    x, a, y = log.observations / log.observations.std(0), log.actions, log.rewards
    design, distances = np.column_stack([np.ones(300), x]), ((x[:, None] - x) ** 2).sum(2)
    imputed = []
    for arm in (0, 1):
        means = design @ np.linalg.lstsq(design[a == arm], y[a == arm])[0]
        nearest = np.argsort(np.where(a == arm, distances, np.inf), axis=1)[:, :4]
        imputed.append(np.where(a == arm, y, means + (y - means)[nearest].mean(1)))
    found = Matching(outcome_model="linear").estimate(log, EFFECT)
    assert found.value == pytest.approx(np.mean(imputed[1] - imputed[0]))


def test_matching_and_shrinking_cover():
    env = gymnasium.make("cdm/ContextualBandit-v0", actions=2, features=2, reward="nonlinear")
    truth, samples = cdm.truth(env, EFFECT).value, logs(env, 600, 100)
    for name in ("matching", "prognostic-matching", "shrinkage-dr"):
        assert_covers([cdm.method(name).estimate(log, EFFECT) for log in samples], truth)


def test_switching_agrees_with_a_plain_sum_and_allows_for_its_bias():
    log = cdm.collect(gymnasium.make("cdm/ContextualBandit-v0", actions=2), episodes=5000, seed=0)
    log, wrong = log.replace(rewards=log.rewards + 5), np.zeros((5000, 2))
    w, question = (log.actions == 1) / log.propensities, cdm.Value(cdm.Always(1))
    unbiased = IPW().estimate(log, question).value
    for name, shrunk in (("switch-dr", w * (w <= 3)), ("shrinkage-dr", 9 * w / (w**2 + 9))):
        found = cdm.method(name, predictions=wrong, threshold=3).estimate(log, question)
        assert found.value == pytest.approx(np.mean(shrunk * log.rewards))
        assert found.value + 4 * found.stderr < unbiased < found.upper


def test_tmle_stays_in_range_where_aipw_leaves_it():
    actions, rewards = np.arange(200) % 2, np.arange(200) > 2
    log = table(np.zeros(200), actions, rewards, propensities=np.where(actions, 0.3, 0.7))
    options, question = {"predictions": np.full((200, 2), 0.5)}, cdm.Value(cdm.Always(1))
    assert AIPW(**options).estimate(log, question).value > 1
    assert TMLE(**options).estimate(log, question).value == pytest.approx(0.99)


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("question", [EFFECT, cdm.EffectOnTreated()])
def test_either_model_may_be_wrong(name, question):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20_000)
    actions = rng.random(len(x)) < expit(x**2 - 1.5)
    log = table(x, actions, actions + x**2 + rng.normal(size=len(x)))
    right, wrong = "x0 + x0^2", "linear"
    for outcome, propensity in ((right, wrong), (wrong, right), (wrong, wrong)):
        method = cdm.method(name, outcome_model=outcome, propensity_model=propensity)
        found = method.estimate(log, question)
        assert (abs(found.value - 1) < 4 * found.stderr) == (outcome != propensity)


def test_kang_and_schafers_pattern():
    """The figures are for 1,000 rows, from an independent simulation of the paper's design."""
    right, wrong = (
        logs(gymnasium.make("cdm/KangSchafer-v0", features=f), 1000, 100)
        for f in ("right", "wrong")
    )
    both = [
        z.replace(
            spaces=Spaces((*z.spaces.observed, *x.spaces.observed), 2),
            observations=np.hstack([z.observations, x.observations]),
        )
        for z, x in zip(right, wrong, strict=True)
    ]
    z, x = list(right[0].spaces.observed), list(wrong[0].spaces.observed)

    def errors(method):
        return np.array([method.estimate(s, cdm.Value(cdm.Always(1))).value - 210 for s in both])

    for method, bias in (
        (Direct(outcome_model=z), 0),
        (Direct(outcome_model=x), -0.88),
        (SNIPW(propensity_model=z), -0.13),
        (AIPW(outcome_model=x, propensity_model=z, folds=1), 0),
        (AIPW(outcome_model=z, propensity_model=x, folds=1), 0),
    ):
        found = errors(method)
        assert found.mean() == pytest.approx(bias, abs=4 * found.std() / 10)
        assert found.std() < 2.5
    # Two wrong models are worse than one.
    worst = np.abs(errors(AIPW(outcome_model=x, propensity_model=x, folds=1)))
    assert np.mean(worst > 5.32) == pytest.approx(0.5, abs=0.2)
    assert np.median(worst) > 2 * np.median(np.abs(errors(Direct(outcome_model=x))))


@given(st.floats(-1, 1), st.floats(0.1, 3))
def test_the_kernel_is_exact_for_quadratics_up_to_the_edges(chosen, reach):
    grid = np.linspace(-1, 1, 20_001)
    kernel = _kernel(grid, np.full(len(grid), chosen), reach, np.array([-1, 1]))
    curve = np.polynomial.Polynomial([1, 2, -3])
    assert np.trapezoid(kernel * curve(grid), grid) == pytest.approx(curve(chosen), abs=1e-3)


def test_kernel_intervals_cover_at_the_peak_and_the_edge():
    env = gymnasium.make("cdm/Dosing-v0")
    samples, question = logs(env, 1000, 100), cdm.Effect(cdm.Always(0.2), cdm.Always(1.0))
    for method in (KernelIPW(), KernelDR()):
        found = [method.estimate(log, question) for log in samples]
        assert_covers(found, cdm.truth(env, question).value)
    bare, drawn = samples[0].replace(propensities=None), cdm.Value(cdm.Uniform())
    assert near(KernelDR().estimate(bare, drawn), cdm.truth(env, drawn))
    assert "estimated" in KernelIPW().estimate(bare, drawn).diagnostics["no interval"]
    low = samples[0].take(np.flatnonzero(samples[0].actions[:, 0] < 0))
    assert np.isnan(KernelDR().estimate(low, cdm.Value(cdm.Always(0.9))).lower)


def test_skewed_terms_are_covered_better_than_by_student():
    samples, truth = np.random.default_rng(0).lognormal(size=(2000, 100)), np.exp(0.5)

    def coverage(interval):
        return np.mean([(e := interval(s, 0.95)).lower < truth < e.upper for s in samples])

    assert coverage(cdm.Estimate.mean_of) < 0.93 < coverage(mean_with_interval) < 0.97


def test_one_huge_weight_does_not_withhold_an_interval_but_few_rows_do():
    assert too_few_rows("it", np.r_[np.ones(200), 1000]) is None
    assert "rests on 6 rows" in too_few_rows("it", np.r_[np.zeros(200), np.ones(6)])


@pytest.mark.parametrize("method", [Direct, SNIPW, AIPW])
def test_many_states_take_memory_linear_in_the_rows(method):
    rng, n = np.random.default_rng(0), 100_000
    s = rng.integers(1000, size=n)
    a = rng.random(n) < 0.3 + 0.4 * (s % 2)
    log = table(s, a, a + s % 2 + rng.normal(size=n), Spaces(("state",), 2, states=1000))
    tracemalloc.start()
    found = method().estimate(log, EFFECT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(found.value - 1) < 4 * found.stderr and peak < 400 * n


def test_naive_is_right_for_any_policy_when_randomised():
    env = gymnasium.make("cdm/ContextualBandit-v0", actions=2, overlap=0.5)
    question = cdm.Value(lambda x: 1 * (x[:, 3] > 0))
    found = Naive().estimate(cdm.collect(env, episodes=50_000, seed=0), question)
    assert near(found, cdm.truth(env, question))


def test_nhefs_is_standardised_over_rows_with_no_outcome(reference_data):
    frame = pd.read_csv(reference_data / "nhefs.csv")
    curved = ["age", "smokeintensity", "smokeyrs", "wt71"]
    levels = ["education", "exercise", "active"]
    names = ("sex", "race", *curved, *levels)
    log = table(frame[list(names)].to_numpy(float), frame.qsmk, frame.wt82_71, Spaces(names, 2))
    terms = ["sex", "race", *curved, *(f"{c}^2" for c in curved), *(f"C({c})" for c in levels)]
    found = Direct(outcome_model=[*terms, "action", "action:smokeintensity"]).estimate(log, EFFECT)
    assert found.value == pytest.approx(3.5185742, abs=1e-6)
    assert found.diagnostics["rows with no reward, predicted"] == 63
    with pytest.raises(cdm.NotApplicable, match="'reward' is missing"):
        AIPW().estimate(log, EFFECT)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("matching", {"by": "propensty"}, "nearest is 'propensity'"),
        ("matching", {"matches": 0}, "matches must be"),
        ("switch-dr", {"threshold": -1}, "threshold must be"),
        ("kernel-dr", {}, "real numbers"),
    ],
)
def test_bad_options_are_named(name, options, message):
    log = cdm.collect("cdm/ContextualBandit-v0", episodes=200, seed=0)
    with pytest.raises(cdm.InputError, match=message):
        cdm.method(name, **options).estimate(log, EFFECT)


def test_a_faint_surface_that_steers_the_actions_leaves_no_bias():
    options = {"questions": "EffectOnTreated()", "workers": 0, "progress": False}
    line = cdm.benchmark("NieWager", "direct", 1000, 300, **options).summary.iloc[0]
    assert abs(line.bias) < 3 * line.bias_se
