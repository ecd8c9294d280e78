import itertools
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import cdm_envs as cdm
from cdm_agents import DWOLS, OWL, ALearning, BatchQ, DecisionList, PolicyTree, ValueSearch
from cdm_agents.learners.logit import weighted_logit
from cdm_agents.learners.stages import stages_of
from cdm_agents.learners.weighted import best_step
from cdm_envs.truth.regret import Regret

CD4_MODELS = {
    "main": [["cd4_1"], ["cd4_1", "treated", "treated:cd4_1", "cd4_2"]],
    "contrast": [["cd4_1"], ["cd4_2"]],
}
TRIAL_MODELS = {"main": "o1 + a1 + o1:a1", "contrast": [["o1"], ["o2", "a1"]], "signed": True}


def contrasts(policy, column="estimate"):
    return policy.coefficients.query("part != 'main'")[column].to_numpy()


@pytest.fixture(scope="module")
def course():
    env = gym.make("cdm/DTR-v0")
    regret = Regret(env.unwrapped.model)
    fixed = min(regret.of_policy(cdm.Always(a)) for a in (0, 1))
    return cdm.collect(env, 4000, seed=0), regret, fixed


@pytest.mark.parametrize("logged", [True, False])
@pytest.mark.parametrize(
    "name", ["a-learning", "dwols", "owl", "dr-owl", "value-search", "policy-tree", "decision-list"]
)
def test_each_closes_most_of_the_gap_to_the_optimum(course, name, logged):
    log, regret, fixed = course
    policy = cdm.method(name).fit(log if logged else log.replace(propensities=None))
    assert 0 <= regret.of_policy(pickle.loads(pickle.dumps(policy))) < 0.25 * fixed


@pytest.mark.parametrize("name", ["a-learning", "dwols", "dr-owl", "value-search", "policy-tree"])
def test_with_many_actions(name):
    env = gym.make("cdm/ContextualBandit-v0", actions=4, features=3)
    regret = Regret(env.unwrapped.model)
    fixed = min(regret.of_policy(cdm.Always(a)) for a in range(4))
    assert regret.of_policy(cdm.method(name).fit(cdm.collect(env, 4000, seed=0))) < 0.5 * fixed


def test_a_learning_recovers_the_cd4_contrasts_where_q_learning_is_biased():
    logs = [cdm.collect("cdm/CD4-v0", 4000, seed=seed) for seed in range(20)]
    right, logit = [250, -1, 720, -2], [["cd4_1"], ["cd4_2"]]
    for learner, limit in (
        (ALearning(**CD4_MODELS), right),
        (ALearning(**CD4_MODELS, propensity_model=logit), right),
        (DWOLS(**CD4_MODELS), right),
        (BatchQ(**CD4_MODELS), [152.9, -0.771, 505.4, -1.581]),
    ):
        found = np.array([contrasts(learner.fit(log)) for log in logs])
        error = found.std(axis=0, ddof=1) / np.sqrt(len(logs))
        assert (np.abs(found.mean(axis=0) - limit) < 4 * error).all()
        assert (error < 0.02 * np.abs(limit)).all()


def test_a_treatment_that_must_continue_does_not_bias_the_first_stage():
    log = cdm.collect(gym.make("cdm/CD4-v0", version="a"), 5000, seed=0)
    policy = ALearning(**CD4_MODELS, resamples=200, level=0.99).fit(log)
    right = [250, -1, 720, -2]
    assert ((contrasts(policy, "lower") < right) & (right < contrasts(policy, "upper"))).all()


def test_the_two_stage_trial(reference_data):
    trial = pd.read_csv(reference_data / "bmi_smart.csv")
    first = ["gender", "race", "parentBMI", "baselineBMI"]
    log = cdm.Log.from_wide(trial, action=["A1", "A2"], reward="y", state=[first, ["month4BMI"]])
    policy = BatchQ(
        main=[first, ["gender", "parentBMI", "month4BMI"]],
        contrast=["gender + parentBMI", "parentBMI + month4BMI"],
        signed=True,
    ).fit(log)
    published = [
        *(38.8316023, -0.7084218, 0.0141572, -0.2671411, -0.5742562),
        *(4.5484118, 0.3189128, -0.1501112),
        *(41.2884512, -0.6489144, -0.1550899, -0.8206701, -7.3870891, 0.2022338, 0.0281597),
    ]
    assert policy.coefficients.estimate.tolist() == pytest.approx(published, abs=1e-5)
    assert [(policy(trial, t=t) == 1).sum() for t in (0, 1)] == [94, 112]


def test_nhefs_g_estimation(reference_data):
    curved = ["age", "smokeintensity", "smokeyrs", "wt71"]
    levels = ["education", "exercise", "active"]
    names = ["sex", "race", *curved, *levels]
    log = cdm.Log.from_frame(
        pd.read_csv(reference_data / "nhefs.csv"),
        action="qsmk",
        reward="wt82_71",
        state=names,
        categorical=levels,
        keep_missing="wt82_71",
    )
    terms = [*names, *(f"{name}^2" for name in curved)]
    policy = ALearning(main="1", contrast="1", propensity_model=terms).fit(log)
    assert contrasts(policy) == pytest.approx([3.4458988], abs=1e-5)


def test_intervals_cover_where_the_second_stage_makes_no_difference():
    env, runs, covered = gym.make("cdm/NonRegularDTR-v0", example=3), 100, 0
    for seed in range(runs):
        policy = BatchQ(**TRIAL_MODELS, resamples=200).fit(cdm.collect(env, 300, seed=seed))
        covered += (contrasts(policy, "lower") < 0) & (contrasts(policy, "upper") > 0)
    assert (covered[[0, 1, 3]] / runs > 0.95 - 3 * np.sqrt(0.95 * 0.05 / runs)).all()


def test_resamples_shrink_only_where_a_later_decision_is_in_doubt():
    for example, share in ((1, 1.0), (3, 0.5), (6, 0.0)):
        log = cdm.collect(gym.make("cdm/NonRegularDTR-v0", example=example), 5000, seed=0)
        notes = BatchQ(**TRIAL_MODELS, resamples=100).fit(log).diagnostics
        assert notes["share in doubt"] == pytest.approx(share, abs=0.03)
        assert notes["m"] == pytest.approx(5000 ** (1 - share / 11), rel=0.03)


def test_what_the_log_does_not_determine_is_left_blank():
    rng = np.random.default_rng(0)
    old = rng.integers(2, size=200)
    frame = pd.DataFrame({"old": old, "a": rng.integers(2, size=200) * old, "y": rng.random(200)})
    log = cdm.Log.from_frame(frame, action="a", reward="y", state="old")
    table = BatchQ(main="old", contrast="old", resamples=100).fit(log).coefficients
    assert table.estimate.isna().tolist() == table.lower.isna().tolist() == [0, 0, 1, 1]


def test_history_reaches_what_the_observation_has_dropped():
    rng, n = np.random.default_rng(0), 1000
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x0", "x1"])
    frame[["a0", "a1"]] = rng.choice(["rest", "drug"], (n, 2))
    frame["y"] = (frame.a1 == "drug") * frame.x0 + 0.1 * rng.normal(size=n)
    log = cdm.Log.from_wide(frame, action=["a0", "a1"], reward="y", repeated={"x": ["x0", "x1"]})
    for learner in (BatchQ(history=1), ALearning(history=1), PolicyTree(history=1, depth=1)):
        policy = pickle.loads(pickle.dumps(learner.fit(log)))
        taken = policy.along(log)[1::2, log.spaces.labels.index("drug")]
        assert (taken == (frame.x0 > 0)).mean() > 0.95
        patient = {"x": 0, "x_lag1": 1.5, "action_lag1": "rest", "reward_lag1": 0}
        assert policy(patient, t=1) == "drug"


@pytest.mark.parametrize("name", ["a-learning", "dr-owl", "policy-tree", "fqi", "model-planning"])
@pytest.mark.parametrize("cut", [False, True])
def test_ragged_episodes_with_the_users_labels(name, cut):
    """Waiting pays only through the second stage, which those who stop never reach."""
    rng, n = np.random.default_rng(0), 1500
    wards = rng.choice(["north", "south"], n)
    first = pd.DataFrame({"id": range(n), "visit": 0, "ward": wards, "y": 0.0})
    first["a"] = rng.choice(["stop", "wait"], n)
    first["y"] += first.a == "stop"
    first["cut"] = cut & (first.a == "wait") & (rng.random(n) < 0.7)
    second = first[(first.a == "wait") & ~first.cut].assign(visit=1, cut=cut)
    second["a"] = rng.choice(["stop", "wait"], len(second))
    second["y"] = 2.0 * ((second.ward == "north") == (second.a == "stop"))
    frame = pd.concat([first, second.assign(cut=False)], ignore_index=True)
    frame = frame.assign(y=frame.y + 0.3 * rng.normal(size=len(frame)), then=frame.visit + 1)
    columns = {"state": ["ward", "visit"], "next_state": ["ward", "then"], "truncated": "cut"}
    log = cdm.Log.from_frame(frame, action="a", reward="y", episode="id", time="visit", **columns)
    policy = cdm.method(name).fit(log.replace(ends_at_horizon=True))
    asked = pd.DataFrame({"ward": ["north", "south"] * 2, "visit": [0, 0, 1, 1]})
    assert policy(asked).tolist() == ["wait", "wait", "stop", "wait"]


def clinic(n=3000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 40, n), "noise": rng.normal(size=n)})
    frame["ward"], frame["a"] = rng.choice(["e", "n", "s"], n), rng.choice(["drug", "rest"], n)
    helps = (frame.age > 30) & (frame.ward == "n")
    frame["y"] = ((frame.a == "drug") == helps) + 0.1 * rng.normal(size=n)
    return cdm.Log.from_frame(frame, action="a", reward="y", state=["age", "noise", "ward"])


def test_trees_and_lists_print_the_true_rule():
    assert str(DecisionList().fit(clinic())).splitlines()[1:] == [
        "  if age > 30 and ward == 'n': take 'drug'",
        "  else: take 'rest'",
    ]
    assert str(PolicyTree().fit(clinic())).splitlines()[1:] == [
        "  if age > 30:",
        "    if ward == 'n': take 'drug'",
        "    else: take 'rest'",
        "  else: take 'rest'",
    ]


@given(st.integers(0, 10_000))
def test_the_tree_is_the_best_of_depth_two(seed):
    rng = np.random.default_rng(seed)
    x, scores = rng.integers(4, size=(30, 3)), rng.normal(size=(30, 3))
    frame = pd.DataFrame(x, columns=[*"uvw"]).assign(a=np.arange(30) % 3, y=0.0)
    log = cdm.Log.from_frame(frame, action="a", reward="y", state=[*"uvw"])
    rule = PolicyTree().search(stages_of(log)[0], scores, log)
    splits = [x[:, j] > cut for j, cut in itertools.product(range(3), range(4))]

    def best(rows, depth):
        if not depth:
            return scores[rows].sum(axis=0).max()
        return max(best(rows & s, depth - 1) + best(rows & ~s, depth - 1) for s in splits)

    found = scores[np.arange(30), rule(log.spaces, log.observations)].sum()
    assert found == pytest.approx(best(np.ones(30, bool), 2))


@given(st.integers(0, 10_000))
def test_a_line_search_finds_thebest_step(seed):
    lead, slope, gains = np.random.default_rng(seed).normal(size=(3, 20))
    steps = np.concatenate([-lead / slope + 1e-7, -lead / slope - 1e-7])
    best = max(gains[lead + step * slope > 0].sum() for step in steps)
    assert gains[lead + best_step(lead, slope, gains) * slope > 0].sum() == pytest.approx(best)


def test_value_search_beats_the_surrogate_loss_where_a_line_is_the_wrong_shape():
    rng, n = np.random.default_rng(0), 4000
    frame = pd.DataFrame({"x": rng.uniform(-1, 1, n), "a": rng.integers(2, size=n)})
    frame["y"] = frame.a * np.where(frame.x > 0, 5, -1) + rng.normal(size=n) * 0.1
    log, grid = cdm.Log.from_frame(frame, action="a", reward="y", state="x"), np.r_[-1:1:200j]
    errors = [
        (learner.fit(log)({"x": grid}) != (grid > 0)).mean() for learner in (ValueSearch(), OWL())
    ]
    assert errors[0] < 0.02 < errors[1]


def test_owl_takes_a_support_vector_machine():
    env = gym.make("cdm/ContextualBandit-v0", actions=2)
    log, regret = cdm.collect(env, 600, seed=0), Regret(env.unwrapped.model)
    policy = OWL(classifier=SVC()).fit(log)
    assert regret.of_policy(policy) < 0.5 * regret.of_policy(cdm.Uniform())


def test_the_weighted_logit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(200, 2)), rng.integers(3, size=200), rng.random(200)
    peer = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-10).fit(x, y, weights)
    found = weighted_logit(x, np.eye(3)[y] * weights[:, None], 2.0)
    assert found == pytest.approx((peer.coef_ - peer.coef_[0]).T, abs=1e-5)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (BatchQ(main="cd4"), "nearest is 'cd4_"),
        (BatchQ(main=[["cd4_1"]]), "each of the 2 stages"),
        (BatchQ(main="action:cd4_1"), "go in the contrast"),
        (BatchQ(resamples=100), "working model"),
        (ALearning(resamples=5), "resamples"),
        (DWOLS(main="1"), "contrast's terms in main"),
        (PolicyTree(depth=50), "at most"),
        (PolicyTree(features=["cd4"]), "unknown feature"),
        (OWL(classifier="svm"), "sample_weight"),
        (OWL(history=-1), "history"),
    ],
)
def test_bad_options_are_named(learner, message):
    with pytest.raises(cdm.InputError, match=message):
        learner.fit(cdm.collect("cdm/CD4-v0", 200, seed=0))
