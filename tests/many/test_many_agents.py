"""Agents on a network, scored against the team's optimum."""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils import EzPickle
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cdm_envs as cdm
from cdm_agents.many.coordination import CoordinationGraph
from cdm_envs.interfaces.registration import model_of
from cdm_envs.truth.regret import Regret

PLAIN = ["independent-q", "mean-field-q", "multi-agent-ucb", "multi-agent-thompson"]
RING = model_of("Interference", units=12, network="ring")


class Chain(pettingzoo.ParallelEnv, EzPickle):
    """Each agent but the last is paid by its own and the next one's actions. Alternating from 0 is
    best for the team, though a pair at (0, 0) is paid more than one at (1, 0)."""

    MEANS = np.array([[0.75, 1.0], [0.25, 0.9]])

    def __init__(self, steps=1, deserter=False):
        EzPickle.__init__(self, steps, deserter)
        self.steps, self.deserter, self.possible_agents = steps, deserter, list("abcde")

    def observation_space(self, agent):
        return gym.spaces.Discrete(1)

    def action_space(self, agent):
        return gym.spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, list("abcde")
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        a, names = [actions[name] - 1 for name in self.agents], self.agents
        means = [self.MEANS[(a[i], a[i + 1])[:: (-1) ** i]] for i in range(4)]
        rewards = dict(zip(names, 1.0 * (self.rng.random(5) < [*means, 0]), strict=True))
        self.t += 1
        ended = {name: self.t == self.steps or (self.deserter and name == "a") for name in names}
        self.agents = [name for name in names if not ended[name]]
        return dict.fromkeys(names, 0), rewards, ended, dict.fromkeys(names, False), {}


def agent_for(name, **options):
    if name == "shared-ppo":
        pytest.importorskip("stable_baselines3")
    return cdm.method(name, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("multi-agent-ucb", {}),
        ("multi-agent-thompson", {}),
        ("independent-q", {"cooperation": 1}),
        ("mean-field-q", {"cooperation": 1}),
        ("shared-ppo", {}),
    ],
)
def test_minding_the_neighbours_beats_the_best_selfish_policy(name, options):
    training = cdm.train(RING, agent_for(name, **options), 1200)
    selfish = Regret(RING).of_policy(RING.policies()["selfish"])
    assert training.regret[:, -200:].mean() < 0.6 * selfish
    assert Regret(RING).of_policy(pickle.loads(pickle.dumps(training.policy()))) < 0.3 * selfish


@pytest.mark.parametrize("name", ["independent-q", "mean-field-q"])
def test_selfish_learners_find_the_selfish_policy(name):
    policy, log = cdm.train(RING, name, 600).policy(), cdm.collect(RING, 100)
    assert (policy.along(log) == RING.policies()["selfish"].along(log)).mean() > 0.93


def test_mean_field_q_recovers_the_spillover():
    agent = cdm.method("mean-field-q")
    cdm.train(RING, agent, 600)
    # Each action has over 2,000 rows, with noise 1 and shares whose spread is about 0.3.
    np.testing.assert_allclose(
        agent.coefficients[0, 0, :, -1], RING.coefficients.spillover, atol=0.25
    )


@pytest.mark.parametrize("name", ["independent-q", "mean-field-q"])
def test_q_learners_look_ahead(name):
    """A step's mean reward is the same at each stage, so values add up over those that are left."""
    model = model_of("Interference", units=12, network="ring", horizon=3, interference=0.0)
    agent = cdm.method(name)
    log = cdm.train(model, agent, 400).log()
    x = np.column_stack([np.ones(len(log)), log.observations])[log.t == 0][-12:]
    x[:, 1:3] = 0
    x = np.hstack([x, agent.usual]) if name == "mean-field-q" else x
    first = agent.values(x, np.zeros(12, int))[:, 0].mean()
    gamma, a_step = model.gamma, model.exact_optimum(1.0, 1)
    assert first == pytest.approx((gamma + gamma**2) * a_step, abs=0.12)


@pytest.mark.parametrize("name", ["multi-agent-ucb", "multi-agent-thompson"])
def test_a_third_partys_agents_learn_to_coordinate(name):
    training = cdm.train(Chain(), cdm.method(name, network=np.eye(5, k=1)), 600)
    assert training.returns[0, -100:].mean() * 5 > 3.9
    assert cdm.collect(Chain(), 1, policy=training.policy()).actions.tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("name", [*PLAIN, "shared-ppo"])
@pytest.mark.parametrize("env", [Chain(steps=3), model_of("RideSharing", units=9)])
def test_a_saved_training_goes_on_as_it_would_have(name, env, tmp_path):
    agent = agent_for(name, **{"rollout": 40} if name == "shared-ppo" else {})
    alone = cdm.train(env, agent, 10).log()
    cdm.train(env, agent, 10, runs=2, stop_after=4).save(tmp_path / "part")
    resumed = cdm.Training.load(tmp_path / "part").resume()
    assert alone == resumed.log(0) != resumed.log(1)


def test_a_fixed_policy_leaves_the_log_that_collect_gives():
    class ByUnit:
        def act(self, seen):
            treated = (1 + np.arange(len(seen)) % 5 + seen.t) / 10
            return np.column_stack([1 - treated, treated])

        def update(self, step):
            pass

    policy = type("Fixed", (cdm.Policy,), {"decide": ByUnit.act})()
    training = cdm.train(Chain(steps=3), ByUnit(), 6, runs=2)
    assert training.log(1) == cdm.collect(Chain(steps=3), 6, training.seeds[1], policy)


def test_our_parallel_environment_trains_as_its_model_does():
    env = pettingzoo.make("parallel", "cdm/Vaccination-v0")
    training = cdm.train(env, "multi-agent-thompson", 600)
    assert training.log().take(np.arange(5)) == cdm.train("Vaccination", training.agent, 5).log()
    at_random = Regret(model_of(env)).of_policy(cdm.Uniform())
    assert training.regret[:, -100:].mean() < at_random


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(2, 6), st.integers(2, 3), st.floats(0, 1), st.integers(0, 100))
def test_elimination_finds_the_best_joint_action(units, actions, density, seed):
    rng = np.random.default_rng(seed)
    links = (rng.random((units, units)) < density) * (1 - np.eye(units))
    graph = CoordinationGraph(csr_array(links), actions)
    scores = rng.normal(size=(2, graph.arms))
    every = np.array(list(itertools.product(range(actions), repeat=units)))
    best = every[scores[:, graph.arms_of(every)].sum(axis=2).argmax(axis=1)]
    np.testing.assert_array_equal(graph.best(scores), best)


def test_local_rewards_are_a_ridge_regression_with_a_level_for_each_arm():
    agent = cdm.method("multi-agent-thompson")
    log, (fit,) = cdm.train(RING, agent, 150).log(), agent.fits
    arms, x = fit.graph.arms_of(log.actions.reshape(150, 12)), log.observations.reshape(150, 12, -1)
    means, variances = fit.predict(x[:1], fit.slopes)[0], fit.variances(x[0].copy())
    rng, squares = np.random.default_rng(0), 0
    drawn = np.concatenate([fit.draw(x[0].copy(), rng) for _ in range(2000)])
    for unit, action in np.ndindex(12, 2):
        rows = arms[:, unit] % 2 == action
        own, y = np.unique(arms[rows, unit]), log.rewards[unit::12][rows]
        design = np.hstack([arms[rows, unit, None] == own, x[rows, unit]])
        penalty = np.diag(np.arange(design.shape[1]) >= len(own))
        inverse = np.linalg.inv(design.T @ design + penalty)
        at = np.hstack([np.eye(len(own)), np.tile(x[0, unit], (len(own), 1))])
        np.testing.assert_allclose(means[own], at @ inverse @ design.T @ y)
        np.testing.assert_allclose(variances[own], np.diag(at @ inverse @ at.T))
        squares += y @ y - y @ design @ inverse @ design.T @ y
    assert fit.squares.sum() == pytest.approx(squares)
    # A variance from 2,000 draws has a relative error of 0.032.
    np.testing.assert_allclose(drawn.var(axis=0), fit.noise**2 * variances, rtol=4 * 0.032)


def test_linear_values_are_a_ridge_regression_on_the_rewards():
    agent = cdm.method("independent-q")
    log = cdm.train(RING, agent, 60).log()
    for unit, action in np.ndindex(12, 2):
        rows = (np.arange(len(log)) % 12 == unit) & (log.actions == action)
        x = np.column_stack([np.ones(rows.sum()), log.observations[rows]])
        ridge = np.diag((x**2).sum(axis=0) / len(x) ** 2 + 0.01)
        solved = np.linalg.solve(x.T @ x + ridge, x.T @ log.rewards[rows])
        np.testing.assert_allclose(agent.coefficients[unit, 0, action], solved, atol=1e-5)


def test_what_does_not_fit_is_refused():
    with pytest.raises(cdm.NotApplicable, match="a network of units"):
        cdm.train("MDP", "mean-field-q", 1)
    with pytest.raises(cdm.NotApplicable, match="too densely linked"):
        cdm.train(model_of("Vaccination", cluster_size=40), "multi-agent-ucb", 1)
    with pytest.raises(cdm.NotApplicable, match="agents end apart"):
        cdm.train(Chain(steps=3, deserter=True), "independent-q", 1)
    with pytest.raises(cdm.InputError, match="network must be a 5 × 5"):
        cdm.train(Chain(), cdm.method("independent-q", network=np.eye(5)), 1)


@pytest.mark.parametrize("name", ["independent-q", "mean-field-q", "shared-ppo"])
def test_interference_breaks_the_assumptions_of_selfish_units_alone(name):
    held = model_of("Interference").assumptions()
    assert cdm.method(name, cooperation=0).assumes - held == {"no-interference"}
    assert cdm.method(name, cooperation=1).assumes <= held
