"""PDIS and DR beside SCOPE-RL."""

import tempfile

import numpy as np
from timing import Race, Side, best_of, main

EPISODES, STEPS, GAMMA = 10_000, 20, 0.9


def _problem(episodes):
    """A log, a policy as a table, and its true Q-values."""
    import gymnasium as gym

    import cdm_envs as cdm

    env = gym.make("cdm/MDP-v0", horizon=STEPS, gamma=GAMMA)
    log = cdm.collect(env, episodes, seed=0)
    table = np.full((log.spaces.states, log.spaces.actions), 1 / log.spaces.actions)
    return log, table, cdm.truth(env, cdm.ActionValues(table)).value


def evaluating(arrays_file):
    import cdm_envs as cdm

    log, table, q = _problem(EPISODES)
    chances, q, question = table[log.observations], q[log.observations], cdm.Value(table)
    methods = (cdm.method("pdis"), cdm.method("dr", q_values=q))
    np.savez(
        arrays_file,
        action=log.actions,
        reward=log.rewards,
        pscore=log.propensities,
        evaluation_policy_action_dist=chances,
        state_action_value_prediction=q,
        answers=[method.estimate(log, question).value for method in methods],
    )
    # A copy of the log has none of its derived columns, so working them out is timed too.
    return best_of(
        lambda: [m.estimate(fresh, question) for fresh in [log.replace()] for m in methods]
    )


def scope_evaluating(arrays_file):
    from scope_rl.ope.discrete import DoublyRobust, PerDecisionImportanceSampling

    arrays = dict(np.load(arrays_file), step_per_trajectory=STEPS, gamma=GAMMA)
    answers, methods = arrays.pop("answers"), (PerDecisionImportanceSampling(), DoublyRobust())
    np.testing.assert_allclose([m.estimate_policy_value(**arrays) for m in methods], answers)
    return best_of(lambda: [m.estimate_interval(**arrays, random_state=0) for m in methods], 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = (f"{folder}/arrays.npz",)
        ours, theirs = Side(evaluating, file), Side(scope_evaluating, file, "old")
        work = "PDIS and DR with intervals, 10k episodes × 20 steps"
        main([Race(work, ours, "SCOPE-RL", theirs, 50)])
