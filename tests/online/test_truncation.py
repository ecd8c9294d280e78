"""Values look past a horizon that cuts a problem short, and stop at one that ends it."""

import numpy as np
import pytest

import cdm_envs as cdm
from cdm_agents import CQL, DQN, PPO, QLearning
from cdm_envs.core.model import Gamma, Horizon
from cdm_envs.envs.finite import FiniteModel
from cdm_envs.envs.tables import Outcomes, Tables
from cdm_envs.truth.regret import Regret

POOR = 0.8 * 4 / (1 - 0.8**2)


class Invest(FiniteModel):
    """In state 0, action 0 pays 1 and action 1 pays 0 but leads to state 1, which pays 4 and leads
    back. Investing is best, and worth ``POOR``, except at the last step of a problem that ends."""

    horizon: Horizon = 2
    gamma: Gamma = 0.8

    def build_tables(self):
        following, rewards = np.array([[0, 1], [0, 0]]), np.array([[1.0, 0.0], [4.0, 4.0]])
        outcomes = Outcomes(
            situation=np.arange(2)[:, None],
            action=np.arange(2),
            next_state=following,
            probability=1.0,
            reward=rewards,
        )
        return Tables(np.array([0.5, 0.5]), np.full((2, 2), 0.5), outcomes)


class InvestUntilTheEnd(Invest):
    horizon: Horizon = 3
    staged = True


@pytest.fixture
def torch():
    pytest.importorskip("stable_baselines3")
    return pytest.importorskip("torch")


def test_q_learning_bootstraps_through_truncation_only():
    agent = QLearning(epsilon=1, step_size=1)
    cdm.train(Invest(horizon=3), agent, 500)
    np.testing.assert_allclose(agent.values[0, 0, 0], [1 + 0.8 * POOR, POOR])
    cdm.train(InvestUntilTheEnd(), agent, 500)
    np.testing.assert_allclose(
        agent.values[0, :, 0], [[1 + 0.8 * 3.2, 0.8 * 4.8], [1.8, 3.2], [1, 0]]
    )


def test_ppo_bootstraps_through_truncation_only(torch):
    agent = PPO()
    cdm.train(Invest(), agent, 1500)
    (run,) = agent.runs
    critic = run.model.policy.predict_values(torch.eye(2)).detach().numpy()[:, 0]
    np.testing.assert_allclose(critic * run.reward_scale, [POOR, 4 + 0.8 * POOR], rtol=0.05)
    policy = cdm.train(InvestUntilTheEnd(), agent, 1000).policy()
    assert Regret(InvestUntilTheEnd()).of_policy(policy) == pytest.approx(0)


def test_dqn_bootstraps_through_truncation_only(torch):
    agent = DQN(dueling=True, heads=2, epsilon=1, hidden=[16], learning_rate=0.02, target_every=48)
    cdm.train(Invest(), agent, 900)
    (run,) = agent.runs
    expected = [[1 + 0.8 * POOR, POOR], [4 + 0.8 * POOR] * 2]
    values = run.actor.forward(np.eye(2)) * run.reward_scale
    np.testing.assert_allclose(values, [expected] * 2, rtol=0.02)
    policy = cdm.train(InvestUntilTheEnd(), agent, 300).policy()
    assert Regret(InvestUntilTheEnd()).of_policy(policy) == pytest.approx(0)


def test_cql_stops_at_the_end(torch):
    policy = CQL(steps=300).fit(cdm.collect(InvestUntilTheEnd(), 2000))
    assert Regret(InvestUntilTheEnd()).of_policy(policy) == pytest.approx(0)
