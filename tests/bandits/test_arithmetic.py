"""Each rule beside a plain second computation."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import cdm_envs as cdm
from cdm_agents import (
    UCB,
    CascadeBandit,
    GradientBandit,
    LinearGreedy,
    LinTS,
    LinUCB,
    LogisticUCB,
    ModelBandit,
    MultinomialLogitBandit,
    MultiTaskThompson,
    Thompson,
)
from cdm_agents.bandits.chance_best import beta_chance_best, normal_chance_best
from cdm_agents.bandits.slates import best_assortment
from cdm_agents.bandits.tally import Tally
from cdm_envs.interfaces.registration import model_of

SEEDS = st.integers(0, 10**6)
LEVELS = (np.arange(2000) + 0.5) / 2000


def integrated(family, first, second):
    """Each arm's chance of being best: the mean, over its quantiles, of the others' CDFs."""
    below = family.cdf(family.ppf(LEVELS[:, None], first, second)[..., None], first, second)
    return np.where(np.eye(len(first)), 1, below).prod(axis=2).mean(axis=0)


def with_intercept(observations):
    return np.column_stack([np.ones(len(observations)), observations])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SEEDS, st.integers(2, 6))
def test_chances_of_being_best_hold_across_very_unequal_spreads(seed, arms):
    rng = np.random.default_rng(seed)
    spreads = 10 ** rng.uniform(-3, 1, arms)
    means = rng.normal(0, spreads)
    found = normal_chance_best(means[None], spreads[None])[0]
    np.testing.assert_allclose(found, integrated(stats.norm, means, spreads), atol=0.005)
    pulls = np.floor(10 ** rng.uniform(-0.5, 4, arms)).astype(int)
    wins = rng.binomial(pulls, rng.choice([0.01, 0.5, 0.99]))
    posterior = 1.0 + wins, 1.0 + pulls - wins
    found = beta_chance_best(posterior[0][None], posterior[1][None])[0]
    np.testing.assert_allclose(found, integrated(stats.beta, *posterior), atol=0.005)


def test_a_rare_arm_keeps_its_small_chance():
    found = normal_chance_best(np.array([[0.0, -5.0]]), np.ones((1, 2)))[0, 1]
    assert found == pytest.approx(special.ndtr(-5 / np.sqrt(2)), rel=0.1)


@given(SEEDS)
def test_a_tally_gives_the_larger_of_an_arms_spread_and_its_groups(seed):
    rng, tally = np.random.default_rng(seed), Tally(2, 3)
    groups, arms = np.divmod(rng.permutation(60) % 6, 3)
    rewards = 1e6 + rng.normal(0, 1 + 3 * arms)
    tally.add(groups, arms, rewards)
    for group, arm in np.ndindex(2, 3):
        own, all_arms = rewards[(groups == group) & (arms == arm)], rewards[groups == group]
        assert tally.means()[group, arm] == pytest.approx(own.mean(), abs=1e-6)
        error = max(own.std(ddof=1), all_arms.std(ddof=1)) / np.sqrt(10)
        assert tally.errors(None)[group, arm] == pytest.approx(error)


def test_a_thompson_history_can_be_reweighted():
    means = (0.3, 0.5, 0.6)
    model = model_of("MultiArmedBandit", actions=3, means=means)
    training = cdm.train(model, Thompson(epsilon=0.1), 60, runs=300)
    logs = [training.log(run) for run in range(300)]
    terms = np.array([np.bincount(g.actions, g.rewards / g.propensities, 3) / 60 for g in logs])
    assert (np.abs(terms.mean(axis=0) - means) < 3.5 * stats.sem(terms)).all()
    assert min(log.propensities.min() for log in logs) >= 0.1 / 3


def test_ucb_with_unit_noise_is_ucb1():
    log = cdm.train("MultiArmedBandit", UCB(noise=1), 200).log()
    for t in range(5, 200):
        pulls, sums = np.bincount(log.actions[:t]), np.bincount(log.actions[:t], log.rewards[:t])
        index = sums / pulls + np.sqrt(2 * np.log(t) / pulls)
        assert index[log.actions[t]] == pytest.approx(index.max())


@pytest.mark.parametrize("name", ["ucb", "thompson"])
def test_the_rewards_units_do_not_matter(name):
    def played(scale, shift):
        means = tuple(shift + scale * mean for mean in (0.0, 0.3, 0.5))
        model = model_of("MultiArmedBandit", actions=3, reward="gaussian", means=means, noise=scale)
        return cdm.train(model, name, 200).log().actions.tolist()

    assert played(1, 0) == played(500, -3000) == played(0.001, 1e6)


def test_the_gradient_bandit_is_the_textbook_update():
    log = cdm.train("MultiArmedBandit", GradientBandit(step_size=0.3), 100, runs=2).log(1)
    preferences = np.zeros(5)
    for t, (action, reward) in enumerate(zip(log.actions, log.rewards, strict=True)):
        chances = special.softmax(preferences)
        assert log.propensities[t] == pytest.approx(chances[action])
        baseline = log.rewards[: max(t, 1)].mean()
        preferences += 0.3 * (reward - baseline) * (np.eye(5)[action] - chances)


def test_linucb_is_the_papers_algorithm():
    env = model_of("ContextualBandit", actions=3, features=4)
    agent = LinUCB(alpha=0.7, ridge=2.0)
    log = cdm.train(env, agent, 300, runs=2).log(1)
    gram, moments = np.tile(2 * np.eye(5), (3, 1, 1)), np.zeros((3, 5))
    rows = zip(log.observations, log.actions, log.rewards, log.propensities, strict=True)
    for context, action, reward, propensity in rows:
        x, inverses = np.r_[1, context], np.linalg.inv(gram)
        bounds = (inverses @ x * moments).sum(axis=1) + 0.7 * np.sqrt(inverses @ x @ x)
        tied = bounds > bounds.max() - 1e-10
        assert tied[action]
        assert propensity == 1 / tied.sum()
        gram[action] += np.outer(x, x)
        moments[action] += reward * x
    solved = np.linalg.solve(gram, moments[..., None])[..., 0]
    np.testing.assert_allclose(agent.coefficients[1], solved)


def test_lints_plays_from_the_posterior():
    log = cdm.train(model_of("ContextualBandit", actions=2), LinTS(alpha=0.7), 60).log()
    x = with_intercept(log.observations)
    for t in range(60):
        moments = []
        for arm in (log.actions[t], 1 - log.actions[t]):
            rows = np.flatnonzero(log.actions[:t] == arm)
            solved = np.linalg.solve(np.eye(6) + x[rows].T @ x[rows], x[t])
            moments.append((solved @ x[rows].T @ log.rewards[rows], 0.7**2 * solved @ x[t]))
        means, variances = np.transpose(moments)
        chance = special.ndtr((means[0] - means[1]) / np.sqrt(variances.sum()))
        assert log.propensities[t] == pytest.approx(chance, abs=0.005)


def test_the_online_laplace_fit_is_near_the_posterior_mode():
    model, agent = model_of("ContextualBandit", reward="logistic", actions=2), LogisticUCB()
    log = cdm.train(model, agent, 1500).log()
    for arm in range(2):
        x, y = with_intercept(log.observations)[log.actions == arm], log.rewards[log.actions == arm]
        mode = optimize.root(lambda b, x=x, y=y: x.T @ (y - special.expit(x @ b)) - b, np.zeros(6))
        errors = np.sqrt(np.diag(np.linalg.inv(np.eye(6) + x.T @ x / 4)))
        assert (np.abs(agent.coefficients[0, arm] - mode.x) < errors).all()


def test_weighted_updates_find_the_best_linear_fit_where_plain_ones_do_not():
    model = model_of("ContextualBandit", reward="nonlinear", actions=2, features=2)
    everywhere = [cdm.collect(model, 200_000, policy=cdm.Always(arm)) for arm in range(2)]
    best = [np.linalg.lstsq(with_intercept(g.observations), g.rewards)[0] for g in everywhere]

    def worst_z(weighting):
        agent = LinearGreedy(weighting=weighting, epsilon=0.3)
        cdm.train(model, agent, 2000, runs=20)
        errors = agent.coefficients - best
        return np.abs(errors.mean(axis=0) / stats.sem(errors)).max()

    assert max(worst_z("ipw"), worst_z("dr")) < 4 < 10 < worst_z("none")


def test_a_flexible_model_beats_a_linear_one_on_curved_rewards():
    from sklearn.kernel_ridge import KernelRidge

    model = model_of("ContextualBandit", reward="nonlinear", actions=2, features=2)
    agents = ModelBandit(outcome_model=KernelRidge(kernel="rbf")), ModelBandit()
    flexible, linear = (cdm.train(model, agent, 600).regret[:, 300:].mean() for agent in agents)
    assert flexible < linear / 2


def test_the_default_model_plays_as_a_ridge_regression_does():
    from sklearn.linear_model import Ridge

    agents = ModelBandit(), ModelBandit(outcome_model=Ridge())
    default, named = (cdm.train("ContextualBandit", a, 100, runs=2).log(1) for a in agents)
    np.testing.assert_allclose(default.propensities, named.propensities)


def test_a_classifier_gives_chances_and_not_classes():
    from sklearn.linear_model import LogisticRegression

    model = model_of("MultiArmedBandit", actions=2, means=(0.05, 0.4))
    training = cdm.train(model, ModelBandit(outcome_model=LogisticRegression()), 200)
    assert training.policy().table(model.spaces).tolist() == [[0, 1]]


def test_the_multi_task_posterior_is_that_of_the_mixed_model():
    model = model_of("MultiArmedBandit", reward="gaussian", horizon=10, task_spread=0.5, features=2)
    agent = MultiTaskThompson(noise=0.8, task_spread=0.6, prior_spread=2)
    log = cdm.train(model, agent, 12).log()
    for arm in range(5):
        rows = log.actions == arm
        x, task = with_intercept(log.observations[rows]), log.episode[rows]
        covariance = 4 * x @ x.T + 0.6**2 * (task[:, None] == task) + 0.8**2 * np.eye(len(x))
        expected = 4 * x.T @ np.linalg.solve(covariance, log.rewards[rows])
        np.testing.assert_allclose(agent.coefficients[0, arm], expected, atol=1e-9)


def test_earlier_tasks_help_and_their_features_help_more():
    model = model_of("MultiArmedBandit", reward="gaussian", horizon=10, task_spread=0.5, features=3)
    meta, multi = (
        cdm.train(model, name, 80, runs=20).regret
        for name in ("meta-thompson", "multi-task-thompson")
    )
    for gain in (meta[:, :3].mean(1) - meta[:, 40:].mean(1), (meta - multi)[:, 40:].mean(1)):
        assert gain.mean() > 3 * stats.sem(gain)


@pytest.mark.parametrize(
    ("agent", "feedback"),
    [(CascadeBandit(), "cascade"), (MultinomialLogitBandit(), "multinomial-logit")],
)
def test_slate_agents_recover_the_attractions(agent, feedback):
    attractions = np.array([0.2, 0.3, 0.4, 0.5])
    model = model_of("Slate", feedback=feedback, items=4, attractions=tuple(attractions))
    cdm.train(model, agent, 1000, runs=4)
    pulls, sums = agent.tally.pulls.sum(axis=0), agent.tally.sums.sum(axis=0)
    variances = attractions * (1 + attractions * (-1 if feedback == "cascade" else 1))
    assert (np.abs(sums / pulls - attractions) < 4 * np.sqrt(variances / pulls)).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SEEDS, st.integers(1, 5))
def test_the_best_assortment_is_the_best_of_all(seed, size):
    attractions, prices = np.random.default_rng(seed).random((2, 6))

    def takings(items):
        return attractions[items] @ prices[items] / (1 + attractions[items].sum())

    lists = (list(items) for n in range(1, size + 1) for items in combinations(range(6), n))
    found = np.unique(best_assortment(attractions, prices, size))
    assert takings(found) == pytest.approx(max(map(takings, lists)))
