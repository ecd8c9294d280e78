import math

import gymnasium as gym
import numpy as np
import pytest

import cdm_envs as cdm
from cdm_agents.sequential.backward import value_limits
from cdm_envs.truth.written import as_question


def test_the_limits_of_rewards_that_come_every_step():
    log = cdm.collect("cdm/MobileHealth-v0", 20, seed=0)
    ends = np.array([log.rewards.min(), log.rewards.max()])
    assert value_limits(log, 0.5, 3) == pytest.approx(np.outer([1.75, 1.5, 1], ends))
    assert value_limits(log, 0.5, math.inf)[0] == pytest.approx(2 * ends)


def test_a_recursion_that_runs_away_stays_within_the_rewards():
    env = gym.make("cdm/ConfoundedSepsis-v0", confounding=0)
    log = cdm.collect(env, 500, seed=0)
    assert np.abs(value_limits(log, 1.0, 20)).max() == 1
    question = as_question("Value(protocol)", env.unwrapped.model)
    for seed in range(6):
        found = cdm.method("g-formula").estimate(cdm.collect(env, 60, seed), question)
        assert "no interval" in found.diagnostics and abs(found.value) < 1
    # With more rows it does not run away.
    for episodes, most in ((500, 0.3), (2000, 0.2)):
        found = cdm.method("g-formula").estimate(cdm.collect(env, episodes, seed=0), question)
        assert abs(found.value - 0.394) < 4 * found.stderr < most
