import math

import numpy as np
import pytest
from scipy.stats import t as student

import cdm_envs as cdm
from cdm_agents import AIPW, PDIS, CensoringWeights, MultipleImputation, RegressionCalibration
from cdm_agents.records.chained import completions
from cdm_agents.records.imputation import pooled
from cdm_envs.core.gaps import first_missing
from cdm_envs.data.transforms import broken_by_transforms
from cdm_envs.interfaces.registration import model_of

BANDIT, MDP = "cdm/ContextualBandit-v0", "cdm/MDP-v0"
EFFECT, UNIFORM = cdm.Effect(cdm.Always(1), cdm.Always(0)), cdm.Value(cdm.Uniform())


def errors(found, env, question):
    return abs(found.value - cdm.truth(env, question).value) / found.stderr


def test_rubins_rules_match_a_plain_computation():
    result = pooled([cdm.Estimate.around(v, 0.5, freedom=99) for v in (1.0, 1.2, 1.7)], 99)
    between = 4 / 3 * 0.13
    total = 0.25 + between
    old, recorded = 2 * (total / between) ** 2, 100 / 102 * 99 * 0.25 / total
    margin = student.ppf(0.975, old * recorded / (old + recorded)) * math.sqrt(total)
    assert result.interval == pytest.approx((1.3 - margin, 1.3 + margin))


def test_pooling_keeps_a_missing_or_unbounded_interval():
    sound = cdm.Estimate.around(1.0, 0.5)
    assert pooled([sound, cdm.Estimate.without_interval(1, "why")], 99).diagnostics["no interval"]
    assert pooled([sound, cdm.Estimate(1.0, 1.0, (-math.inf, math.inf))], 99).upper == math.inf


@pytest.mark.parametrize(
    ("env", "episodes", "question", "loss", "estimator"),
    [
        (BANDIT, 20_000, EFFECT, cdm.Missing(columns=("x0", "x1"), given="reward", rate=0.4), None),
        (BANDIT, 4000, EFFECT, cdm.Missing(columns="reward", rate=0.4), "aipw"),
        (MDP, 1000, UNIFORM, cdm.Missing(columns="reward", rate=0.4), None),
    ],
)
def test_imputation_is_right_where_the_plain_method_refuses(
    env, episodes, question, loss, estimator
):
    log = loss(cdm.collect(env, episodes, 0))
    with pytest.raises(cdm.NotApplicable, match="missing values"):
        PDIS().estimate(log, question)
    assert (
        errors(MultipleImputation(estimator=estimator).estimate(log, question), env, question) < 3
    )


def test_the_level_of_imputation_is_that_of_its_estimator_unless_set():
    log, inner = cdm.Missing(columns="reward")(cdm.collect(BANDIT, 500, 0)), AIPW()
    found = MultipleImputation(estimator=inner, level=0.8).estimate(log, EFFECT)
    theirs = MultipleImputation(estimator=AIPW(level=0.8)).estimate(log, EFFECT)
    assert found.interval == theirs.interval and inner.level == 0.95
    assert found.level == cdm.method("auto", level=0.8).estimate(log, EFFECT).level == 0.8
    with pytest.raises(cdm.InputError, match="Trimming has no level"):
        MultipleImputation(estimator="trimming", level=0.8).estimate(log, EFFECT)


def test_completions_keep_what_was_recorded_and_the_levels():
    log = cdm.collect(model_of(BANDIT, reward="logistic"), 600, 0)
    log = cdm.Missing(columns=("x0", "reward"))(log)
    first, second = completions(log, 2, np.random.default_rng(0))
    seen = ~np.isnan(log.observations)
    assert np.array_equal(first.observations[seen], log.observations[seen])
    assert (first.observations[~seen] != second.observations[~seen]).all()
    assert set(first.rewards) == {0, 1} and first_missing(first) is None


def test_censoring_weights_remove_the_bias_of_dropout():
    model = model_of("cdm/DTR-v0", assignment="smart")
    log = cdm.Dropout(rate=0.4, given="severity")(cdm.collect(model, 20_000, 0))
    assert errors(CensoringWeights().estimate(log, UNIFORM), model, UNIFORM) < 3
    assert errors(PDIS().estimate(log.replace(roles={}), UNIFORM), model, UNIFORM) > 5


def test_censoring_weights_answer_for_a_shorter_horizon():
    log, shorter = (
        cdm.Dropout(rate=0.3)(cdm.collect(MDP, 4000, 0)),
        cdm.Value(cdm.Uniform(), None, 3),
    )
    assert errors(CensoringWeights().estimate(log, shorter), MDP, shorter) < 3


@pytest.mark.parametrize("second", [{"replicate": True}, {"validation": 0.2}])
def test_calibration_covers_where_the_plain_method_is_biased(second):
    blur, true = cdm.MeasurementError(**second), cdm.truth(BANDIT, EFFECT).value
    logs = [blur(cdm.collect(BANDIT, 2000, seed)) for seed in range(200)]
    found = [RegressionCalibration().estimate(log, EFFECT) for log in logs]
    coverage = np.mean([one.lower <= true <= one.upper for one in found])
    assert abs(coverage - 0.95) < 3 * math.sqrt(0.95 * 0.05 / 200)
    assert errors(AIPW().estimate(blur(cdm.collect(BANDIT, 10_000, 0)), EFFECT), BANDIT, EFFECT) > 4


def test_calibration_is_regression_on_the_calibrated_covariates():
    log = cdm.MeasurementError(replicate=True)(cdm.collect(BANDIT, 1000, 0))
    again = log.role("replicate")
    mean, half_gap = (log.observations + again) / 2, (log.observations - again) / 2
    own, rewards = mean[log.actions == 1], log.rewards[log.actions == 1]
    spread = np.cov(own.T, bias=True)
    shrink = np.linalg.solve(spread, spread - half_gap.T @ half_gap / len(log))
    slopes = np.linalg.lstsq((own - own.mean(0)) @ shrink, rewards - rewards.mean())[0]
    found = RegressionCalibration().estimate(log, cdm.Value(cdm.Always(1)))
    assert found.value == pytest.approx(rewards.mean() + (mean.mean(0) - own.mean(0)) @ slopes)


@pytest.mark.parametrize("kind", [MultipleImputation, CensoringWeights, RegressionCalibration])
def test_a_clean_log_is_an_unmet_need(kind):
    with pytest.raises(cdm.NotApplicable, match="needs"):
        kind().check(cdm.collect(BANDIT, 50, 0))


@pytest.mark.parametrize(
    ("name", "env", "damage", "worse", "broken"),
    [
        ("multiple-imputation", BANDIT, cdm.Missing, {}, "missing-at-random"),
        ("censoring-weights", MDP, cdm.Dropout, {}, "missing-at-random"),
        ("regression-calibration", BANDIT, None, {"reward": "nonlinear"}, "linear"),
    ],
)
def test_a_method_is_labelled_by_its_own_assumption(name, env, damage, worse, broken):
    method = cdm.method(name)

    def labels(model, transform):
        log = transform(cdm.collect(model, 50, 0))
        return method.assumptions(log) - model.assumptions() | broken_by_transforms(log, method)

    blur = cdm.MeasurementError(replicate=True)
    assert not labels(model_of(env), damage() if damage else blur)
    informative = damage(mechanism="not-at-random") if damage else blur
    assert labels(model_of(env, **worse), informative) == {broken}
