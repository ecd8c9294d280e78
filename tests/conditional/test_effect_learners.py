import pickle
import tracemalloc

import gymnasium
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import cdm_envs as cdm
from cdm_agents import DRLearner, RLearner, SLearner
from cdm_envs.core.spaces import Spaces

LEARNERS = [f"{kind}-learner" for kind in ("s", "t", "x", "r", "dr", "lp-r")]
ARMS = cdm.Always(1), cdm.Always(0)


def asked(env, *arms):
    states = cdm.collect(env, episodes=100, seed=99).observations
    question = cdm.ConditionalEffect(*(arms or ARMS), states)
    return question, cdm.truth(env, question).value


@pytest.fixture(scope="module")
def confounded():
    env = gymnasium.make("cdm/NieWager-v0", setup="D")
    return cdm.collect(env, episodes=3000, seed=0).replace(propensities=None), *asked(env)


@pytest.mark.parametrize("name", [*LEARNERS, "causal-forest", "dragonnet"])
def test_most_of_a_nonlinear_effect_is_found(name, confounded):
    log, question, truth = confounded
    extra = {"causal-forest": "econml", "dragonnet": "torch"}.get(name, "numpy")
    pytest.importorskip(extra)
    method = cdm.method(name, **({"width": 50} if name == "dragonnet" else {}))
    found = method.estimate(log, question)
    assert np.mean((found.value - truth) ** 2) < 0.4 * truth.var()
    assert np.isnan(found.lower).all() and "effective sample size" in found.diagnostics
    function = pickle.loads(pickle.dumps(method.effect_function(log, *ARMS)))
    frame = pd.DataFrame(question.states, columns=log.spaces.observed).iloc[:, ::-1]
    np.testing.assert_allclose(function(frame), found.value)


def test_dragonnet_leaves_global_state_alone(confounded):
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state(), torch.get_num_threads()
    cdm.method("dragonnet", width=4, epochs=1).estimate(*confounded[:2])
    assert torch.equal(torch.get_rng_state(), before[0]) and torch.get_num_threads() == before[1]


@pytest.mark.parametrize("name", LEARNERS)
def test_any_two_of_many_arms_are_compared(name):
    env = gymnasium.make("cdm/ContextualBandit-v0", features=3)
    question, truth = asked(env, cdm.Always(2), cdm.Always(3))
    found = cdm.method(name).estimate(cdm.collect(env, episodes=8000, seed=0), question)
    assert np.mean((found.value - truth) ** 2) < 0.15 * np.mean(truth**2)


@pytest.mark.parametrize("learner", [RLearner, DRLearner])
def test_intervals_of_a_written_form_cover(learner):
    env = gymnasium.make("cdm/ContextualBandit-v0", actions=2, features=2)
    (question, truth), runs = asked(env), 100
    method = learner(effect_model="linear", outcome_model="linear")
    pool = cdm.collect(env, episodes=1000 * runs, seed=0)
    found = [method.estimate(pool.take(part), question) for part in np.split(pool.episode, runs)]
    covered = np.array([(one.lower < truth) & (truth < one.upper) for one in found]).mean(1)
    assert covered.mean() == pytest.approx(0.95, abs=3 * covered.std() / np.sqrt(runs))
    assert cdm.Assumption.LINEAR in method.assumptions(pool)
    theirs = learner(effect_model=LinearRegression(), outcome_model="linear")
    again = theirs.estimate(pool.take(np.arange(1000)), question)
    np.testing.assert_allclose(again.value, found[0].value, atol=1e-8)


@pytest.mark.parametrize("learner", [RLearner, DRLearner])
def test_few_states_get_intervals_except_where_unseen(learner):
    rng = np.random.default_rng(0)
    s = rng.integers(3, size=3000)
    a = 1 * (rng.random(3000) < 0.3 + 0.2 * s)
    log = cdm.Log(
        spaces=Spaces(("state",), 2, states=4),
        starts=np.arange(3001),
        observations=s,
        actions=a,
        rewards=s + a * s**2 + rng.normal(size=3000),
        ended=np.ones(3000, bool),
        horizon=1,
    )
    found = learner().estimate(log, cdm.ConditionalEffect(*ARMS, None))
    assert (np.abs(found.value[:3] - [0, 1, 4]) < 4 * found.stderr[:3]).all()
    assert np.isnan(found.lower[3])


def test_other_questions_are_refused(confounded):
    log, question, _ = confounded
    with pytest.raises(cdm.NotApplicable, match="answers ConditionalEffect"):
        SLearner().estimate(log, cdm.Effect(*ARMS))
    with pytest.raises(cdm.NotApplicable, match="two fixed actions"):
        SLearner().estimate(log, cdm.ConditionalEffect(cdm.Uniform(), ARMS[1], question.states))


def trial_in_levels(levels, rows):
    """A trial in a finite state, whose effect is 2 in odd states and 0 in even ones."""
    rng = np.random.default_rng(0)
    s, a = rng.integers(levels, size=rows), rng.integers(2, size=rows)
    return cdm.Log(
        spaces=Spaces(("state",), 2, states=levels + 1),
        starts=np.arange(rows + 1),
        observations=s,
        actions=a,
        rewards=2 * a * (s % 2) + rng.normal(size=rows),
        ended=np.ones(rows, bool),
        horizon=1,
    )


@pytest.mark.parametrize("name", LEARNERS[:5])
def test_many_levels_are_learned_without_a_column_for_each(name):
    log, question = trial_in_levels(1000, 40_000), cdm.ConditionalEffect(*ARMS, np.arange(1000))
    cdm.method(name).estimate(trial_in_levels(1000, 100), question)  # Imports are not counted.
    tracemalloc.start()
    found = cdm.method(name).estimate(log, question)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(log)  # Indicators would take 8,000 bytes a row.
    # Each level's difference of means has a variance of 0.1, and a constant's error is 1.
    assert np.mean((found.value - 2 * (np.arange(1000) % 2)) ** 2) < 0.2


def test_counting_levels_is_the_r_learner_on_their_indicators():
    log, question = trial_in_levels(50, 4000), cdm.ConditionalEffect(*ARMS, None)
    counted, written = (RLearner(effect_model=m).estimate(log, question) for m in (None, "linear"))
    np.testing.assert_allclose(counted.value[:50], written.value[:50], atol=1e-8)
    np.testing.assert_allclose(counted.stderr, written.stderr)
    assert np.isnan(counted.lower).tolist() == [False] * 50 + [True]
