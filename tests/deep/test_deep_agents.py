"""The deep agents learn, report what they sample from, and follow their libraries' arithmetic."""

import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import cdm_envs as cdm
from cdm_agents import ARS, CQL, DQN, PPO, RecurrentPPO
from cdm_envs.core.policy import Seen
from cdm_envs.core.role import Role
from cdm_envs.core.spaces import ActionBox
from cdm_envs.interfaces.registration import model_of
from cdm_envs.runner.online import train_runs
from cdm_envs.truth.regret import Regret

torch = pytest.importorskip("torch")
pytest.importorskip("sb3_contrib")

FAMILIES = ["ppo", "recurrent-ppo", "a2c", "trpo", "bootstrapped-dqn", "ars"]
SHORT = model_of("MDP", horizon=5)


class Aim(cdm.Model):
    """The best dose is a tenth of the weight, and is worth 0. Nothing is on a unit scale."""

    def variables(self):
        return {"weight": Role.OBSERVED}

    def action_set(self):
        return ActionBox((0.1,), (20.3,))

    def start(self, state, noise):
        state[0] = 40 + 100 * cdm.uniform(noise, 0)

    def behave(self, state, t, noise):
        return state, 1.0

    def step(self, state, action, t, noise):
        return -((action[0] - state[0] / 10) ** 2), True


class Recall(gym.Env):
    """Shows a cue, then two blanks, and pays 1 for naming the cue. Without memory that is 0.5."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.t += 1
        return 2, float(self.t == 3 and action == 5 + self.cue), self.t == 3, False, {}


@pytest.fixture(autouse=True, scope="module")
def one_torch_thread():
    torch.set_num_threads(1)


def shortfall(env, policy):
    """Regret as a share of that of playing at random."""
    regret = Regret(model_of(env))
    return regret.of_policy(cdm.as_policy(policy)) / regret.of_policy(cdm.Uniform())


@pytest.mark.parametrize(
    ("name", "env", "episodes"),
    [
        ("ppo", "ContextualBandit", 2000),
        ("dqn", "ContextualBandit", 1500),
        *((name, SHORT, 600) for name in ("ppo", "a2c", "trpo")),
        *((name, SHORT, 400) for name in ("double-dqn", "dueling-dqn", "bootstrapped-dqn")),
        ("ars", SHORT, 4000),
    ],
)
def test_learns_against_the_true_optimum(name, env, episodes):
    training = cdm.train(env, name, episodes)
    at_random = Regret(model_of(env)).of_policy(cdm.Uniform())
    assert training.regret[:, -episodes // 10 :].mean() < 0.25 * at_random
    assert shortfall(env, training.policy()) < 0.2


@pytest.mark.parametrize("name", ["ppo", "ars"])
def test_learns_in_a_box(name):
    training = cdm.train(Aim(), name, 2000)
    best_fixed_dose = -(10**2) / 12
    assert cdm.truth(Aim(), cdm.Value(training.policy()), 10_000).value > 0.1 * best_fixed_dose
    assert training.log().propensities is None


def test_recurrent_ppo_beats_every_policy_without_memory():
    policy = cdm.train(Recall(), RecurrentPPO(rollout=64, memory=16), 600).policy()
    assert cdm.collect(Recall(), 50, policy=pickle.loads(pickle.dumps(policy))).returns().all()


@pytest.mark.parametrize("name", FAMILIES)
def test_a_saved_training_goes_on_as_it_would_have(name, tmp_path):
    small = {"ars": {"directions": 2}, "bootstrapped-dqn": {"batch_size": 32}}
    agent = cdm.method(name, hidden=[8], **small.get(name, {"rollout": 40}))
    before = pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002
    alone = cdm.train("CartPole-v1", agent, 9, gamma=0.9).log()
    cdm.train("CartPole-v1", agent, 9, runs=2, gamma=0.9, stop_after=5).save(tmp_path / "part")
    resumed = cdm.Training.load(tmp_path / "part").resume()
    assert alone == resumed.log(0) != resumed.log(1)
    after = pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002
    assert before == after


def test_a_seed_repeats_a_run_in_a_box_in_any_company():
    together = train_runs(Aim(), PPO(), 100, [1, 2])
    assert train_runs(Aim(), PPO(), 100, [2]).log() == together.log(1)


@pytest.mark.parametrize("name", ["ppo", "recurrent-ppo"])
def test_the_library_agrees_with_the_buffer_that_we_fill(name):
    agent = cdm.method(name, rollout=23, learning_rate=0.05)
    training = cdm.train(SHORT, agent, 20, stop_after=10)
    # The third rollout begins within an episode, and is left as it was collected.
    training.agent.runs[0].model.train = lambda: None
    (run,) = training.resume(14).agent.runs
    batch = next(run.model.rollout_buffer.get())
    memory = (batch.lstm_states, batch.episode_starts) if name != "ppo" else ()
    given = batch.observations, batch.actions.long().flatten(), *memory
    values, log_chances, _ = run.model.policy.evaluate_actions(*given)
    real = batch.mask > 0 if memory else slice(None)
    assert batch.old_log_prob[real].std() > 0.05
    torch.testing.assert_close(log_chances[real], batch.old_log_prob[real], atol=1e-4, rtol=0)
    torch.testing.assert_close(values[real, 0], batch.old_values[real], atol=1e-4, rtol=0)


def test_bootstrapped_dqn_follows_one_head_for_each_episode():
    agent = DQN(heads=4, epsilon=0, exploring=0, batch_size=1, train_every=10**6)
    log = cdm.train(SHORT, agent, 300).log()
    choices = agent.runs[0].actor.forward(np.eye(8)).argmax(axis=2)
    agrees = (choices[:, log.observations] == log.actions).reshape(4, 300, 5).all(axis=2)[:, 1:]
    # An episode's propensities multiply to the chance of drawing a head that would play it.
    np.testing.assert_allclose(log.propensities.reshape(300, 5).prod(axis=1)[1:], agrees.mean(0))
    assert agrees.any(axis=1).all()
    assert not agrees.all()


@pytest.mark.parametrize("double", [False, True])
def test_the_q_loss_is_the_papers(double):
    model = DQN(double=double).sb3_model(cdm.sb3_vec_env("MDP", 4)).learn(40)
    model.conservatism = 0.3
    with torch.no_grad():
        for weights in model.q_net_target.parameters():
            weights.neg_()
        batch = model.replay_buffer.sample(30)
        q, aim = (net(torch.arange(8)).numpy() for net in (model.q_net, model.q_net_target))
        losses = model.losses(batch)[0].numpy()
    s, a, after, _, r = (part.numpy()[:, 0] for part in batch[:5])
    ahead = aim[after, q[after].argmax(axis=1)] if double else aim[after].max(axis=1)
    penalty = np.log(np.exp(q[s]).sum(axis=1)) - q[s, a.astype(int)]
    expected = (r + 0.9 * ahead - q[s, a.astype(int)]) ** 2 / 2 + 0.3 * penalty
    np.testing.assert_allclose(losses, expected, atol=1e-5)


def test_ars_steps_along_the_candidates_that_it_played():
    agent = ARS(directions=4)
    candidates = cdm.train(SHORT, agent, 8, stop_after=1).agent.runs[0].candidates
    up, down = cdm.train(SHORT, agent, 8).returns.reshape(2, 4)
    step = 0.05 / (4 * np.r_[up, down].std(ddof=1)) * (up - down) @ candidates[:4] / 0.2
    np.testing.assert_allclose(agent.runs[0].model.weights, step, atol=1e-5)
    # As in the paper, a linear policy is a matrix, with no bias.
    log, matrices = cdm.train(SHORT, agent, 8).log(), candidates.reshape(8, 3, 8)
    assert (log.actions == matrices[log.episode, :, log.observations].argmax(axis=1)).all()


@pytest.mark.parametrize("name", ["ppo", "recurrent-ppo", "bootstrapped-dqn", "ars"])
def test_starts_from_a_policy_fitted_on_a_log(name):
    log, agent = cdm.collect(SHORT, 500), {"hidden": [] if name == "ars" else [16]}
    agent = cdm.method(name, start_from="batch-q", log=log, **agent)
    training = cdm.train(SHORT, agent, 3)
    assert shortfall(SHORT, training.policy()) < 0.2
    first = Seen(log.spaces, log.observations, log.t)
    taught = cdm.method("batch-q").fit(log).decide(first)
    assert (training.policy().along(log).argmax(axis=1) == taught).mean() > 0.85


def test_starts_from_a_policy_in_a_box():
    policy = cdm.train(Aim(), ARS(start_from=lambda x: x / 10, log=_doses()), 1).policy()
    assert cdm.truth(Aim(), cdm.Value(policy), 1000).value > -0.01


def _doses():
    return cdm.collect(Aim(), 100, policy=cdm.Uniform())


@pytest.mark.parametrize(
    ("name", "copies", "steps"), [("trpo", 24, 2400), ("bootstrapped-dqn", 16, 2000)]
)
def test_the_librarys_own_loop_learns(name, copies, steps, tmp_path):
    model = cdm.method(name).sb3_model(cdm.sb3_vec_env(SHORT, copies, seed=0))
    model.set_random_seed(0)
    model.learn(steps).save(tmp_path / "model")
    assert shortfall(SHORT, type(model).load(tmp_path / "model")) < 0.3


@pytest.mark.parametrize("name", ["a2c", "ars"])
def test_the_librarys_model_starts_from_a_policy(name):
    log = cdm.collect(SHORT, 50)
    agent = cdm.method(name, start_from=np.arange(8) % 3, log=log)
    model = agent.sb3_model(cdm.sb3_vec_env(SHORT, 2, seed=0))
    chances = cdm.as_policy(model).along(log)
    assert chances[np.arange(len(log)), log.observations % 3].min() > 0.85
    assert model.learn(10).num_timesteps >= 10


@pytest.mark.parametrize("env", ["ContextualBandit", SHORT])
def test_cql_learns_against_the_true_optimum(env):
    policy = CQL(steps=300).fit(cdm.collect(env, 2000))
    assert shortfall(env, pickle.loads(pickle.dumps(policy))) < 0.15


def test_cql_keeps_to_what_the_log_shows():
    """Every logged action is best, and the others are never seen."""
    best = cdm.method("batch-q").fit(cdm.collect("ContextualBandit", 5000))
    log = cdm.collect("ContextualBandit", 500, policy=best)
    careful, plain = (CQL(alpha=alpha, steps=200).fit(log) for alpha in (0.1, 0))
    assert shortfall("ContextualBandit", careful) < 0.1 < shortfall("ContextualBandit", plain)


def test_naming_deep_methods_needs_no_torch():
    code = "import sys, cdm_envs as cdm; cdm.sb3_vec_env"
    code += f"; list(map(cdm.method, {[*FAMILIES, 'cql', 'shared-ppo']}))"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_what_does_not_fit_is_refused_before_training():
    with pytest.raises(cdm.NotApplicable, match="finite set of actions"):
        cdm.train("Pendulum-v1", "dqn", 1)
    unbounded = gym.make("Pendulum-v1").unwrapped
    unbounded.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    with pytest.raises(cdm.NotApplicable, match="bounded actions"):
        cdm.train(unbounded, "trpo", 1)
    with pytest.raises(cdm.InputError, match="the network sees 8 states"):
        cdm.train(SHORT, PPO(start_from=cdm.Uniform(), log=_doses()), 1)
    with pytest.raises(cdm.NotApplicable, match="one unit"):
        PPO().sb3_model(cdm.sb3_vec_env("Interference"))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("ppo", "learning_rate", "fast"), ("dqn", "hidden", []), ("cql", "alpha", -1)],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(cdm.InputError, match=f"{option} must be"):
        cdm.method(name, **{option: value})
