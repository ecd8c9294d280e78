"""Stepping, batching, logging, solving and start-up. Usage: python environments.py [WORD...]"""

import os
import subprocess
import sys
import tempfile

import numpy as np
from timing import WITH_BYTECODE, Race, Side, best_of, main


def _make(maker, env_id, *arguments, **options):
    import gymnasium as gym

    module = {"cdm": "cdm_envs:", "Sepsis": "icu_sepsis:"}.get(env_id.partition("/")[0], "")
    return getattr(gym, maker)(module + env_id, *arguments, **options)


def stepping(env_id, steps=20_000):
    """Random actions, resets included."""
    env = _make("make", env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    actions = [a.item() if np.ndim(a) == 0 else a for a in actions]
    env.reset(seed=0)

    def work():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return best_of(work) / steps


def batching(env_id, copies=1024, steps=500):
    """Only real steps count: those that merely restart a finished copy do not."""
    env = _make("make_vec", env_id, copies)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]

    def work():
        env.reset(seed=0)
        for action in actions:
            env.step(action)

    env.reset(seed=0)
    endings = sum(np.logical_or(*env.step(action)[2:4]).sum() for action in actions[:-1])
    return best_of(work) / (copies * steps - endings)


def collecting(env_id, episodes, parameters):
    import cdm_envs as cdm

    env = _make("make", env_id, **parameters)
    return best_of(lambda: cdm.collect(env, episodes)) / len(cdm.collect(env, episodes))


def obp_collecting(rows):
    from obp.dataset import SyntheticBanditDataset, linear_reward_function

    dataset = SyntheticBanditDataset(
        n_actions=10,
        dim_context=5,
        reward_type="continuous",
        reward_function=linear_reward_function,
    )
    return best_of(lambda: dataset.obtain_batch_bandit_feedback(rows), 3) / rows


def solving(tables_file):
    import cdm_envs as cdm

    env = _make("make", "cdm/Sepsis-v0")
    tables = env.unwrapped.model.tables
    outcomes = tables.outcomes
    moves = np.zeros((tables.actions, tables.states, tables.states))
    moves[outcomes.action, outcomes.situation, outcomes.next_state] = outcomes.probability
    np.savez(tables_file, moves=moves, rewards=tables.rewards)
    return best_of(lambda: cdm.truth(env, cdm.OptimalValue(gamma=0.99, horizon=np.inf)))


def toolbox_solving(tables_file):
    from mdptoolbox.mdp import PolicyIteration

    tables = dict(np.load(tables_file))
    moves, rewards = tables["moves"], tables["rewards"]

    # Rounding makes it cycle among tied actions, so it is stopped once its values have settled.
    def solve(iterations):
        solver = PolicyIteration(moves, rewards, 0.99, max_iter=iterations)
        solver.run()
        return np.array(solver.V)

    settled = solve(20)
    needed = next(n for n in range(1, 21) if np.allclose(solve(n), settled, rtol=0, atol=1e-9))
    return best_of(lambda: solve(needed), 2)


def starting(code, cold=False):
    def work():
        with tempfile.TemporaryDirectory() as empty:
            cache = {"NUMBA_CACHE_DIR": empty} if cold else {}
            settings = os.environ | cache | WITH_BYTECODE
            subprocess.run([sys.executable, "-c", code], check=True, env=settings)

    return best_of(work, 1 if cold else 5)


def allowed(seconds):
    return seconds


def races(scratch):
    from cdm_envs.core.catalogue import catalogue
    from cdm_envs.envs.finite import FiniteModel
    from cdm_envs.interfaces.registration import model_of

    models = {env_id: model_of(env_id) for env_id in catalogue()["environments"]}
    finite = {i: isinstance(m, FiniteModel) for i, m in models.items() if m.unit_count == 1}
    for name, measure, peer, goals in (
        ("step", stepping, "FrozenLake-v1", (2, 4)),
        ("make_vec", batching, "CartPole-v1", (1, 2)),
    ):
        for env_id, is_finite in finite.items():
            ours, theirs = Side(measure, (env_id,)), Side(measure, (peer,))
            yield Race(f"{name}, {env_id}", ours, peer, theirs, goals[is_finite], "steps")
    for rows in (10_000, 1_000_000):
        ours = Side(collecting, ("cdm/ContextualBandit-v0", rows, {"actions": 10, "features": 5}))
        theirs = Side(obp_collecting, (rows,), "recent")
        yield Race(f"collect, {rows:,} bandit rows", ours, "obp", theirs, 4, "rows")
    for episodes in (1000, 100_000):
        ours = Side(collecting, ("cdm/Sepsis-v0", episodes, {}))
        theirs = Side(stepping, ("Sepsis/ICU-Sepsis-v2",), "recent")
        yield Race(
            f"collect, {episodes:,} sepsis episodes", ours, "ICU-Sepsis", theirs, 200, "rows"
        )
    file = (f"{scratch}/tables.npz",)
    theirs = Side(toolbox_solving, file, "recent")
    yield Race("solve, 1,440 states × 8 actions", Side(solving, file), "pymdptoolbox", theirs, 10)
    ours, theirs = Side(starting, ("import cdm_envs",)), Side(starting, ("import gymnasium",))
    yield Race("start, import", ours, "import gymnasium", theirs, 1 / 1.5)
    first_step = "import gymnasium as g; e = g.make('cdm_envs:cdm/Sepsis-v0'); e.reset(); e.step(0)"
    for name, cold, limit in (("first step", False, 1.5), ("first step ever", True, 6)):
        ours = Side(starting, (first_step, cold))
        yield Race(f"start, {name}", ours, "the limit", Side(allowed, (limit,)), 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(races(folder))
