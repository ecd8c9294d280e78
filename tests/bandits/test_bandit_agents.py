"""What every bandit agent must do: learn, repeat from a seed, pickle, and refuse what it cannot."""

import pickle

import numpy as np
import pytest
from scipy import stats

import cdm_envs as cdm
from cdm_agents import MultiTaskThompson
from cdm_envs.core.catalogue import catalogue
from cdm_envs.core.policy import Seen
from cdm_envs.interfaces.registration import model_of
from cdm_envs.runner.online import train_runs
from cdm_envs.truth.regret import Regret

COINS = model_of("MultiArmedBandit", means=(0.2, 0.3, 0.4, 0.5, 0.7))
NORMAL = model_of("MultiArmedBandit", reward="gaussian")
LINEAR = model_of("ContextualBandit")
LOGISTIC = model_of("ContextualBandit", reward="logistic")
TASKS = model_of("MultiArmedBandit", reward="gaussian", horizon=20, task_spread=0.5)
PLAIN = ["epsilon-greedy", "decaying-greedy", "ucb", "thompson", "gradient-bandit"]
HOMES = {
    **dict.fromkeys([*PLAIN, "bounded-ucb"], COINS),
    **dict.fromkeys(["linucb", "lints", "model-bandit"], LINEAR),
    **dict.fromkeys(["linear-greedy", "ipw-greedy", "dr-greedy"], LINEAR),
    **dict.fromkeys(["logistic-ucb", "logistic-thompson"], LOGISTIC),
    **dict.fromkeys(["meta-thompson", "multi-task-thompson"], TASKS),
    **{
        f"{kind}-{rule}": model_of("Slate", feedback=feedback)
        for kind, feedback in [
            ("cascade", "cascade"),
            ("combinatorial", "semi-bandit"),
            ("mnl", "multinomial-logit"),
        ]
        for rule in ("ucb", "thompson")
    },
    "intent-thompson": model_of("GreedyCasino", sees_intent=True),
    "instrument-bandit": model_of("NonCompliance"),
    "pomis-thompson": model_of("CausalBandit"),
}
CASES = [*HOMES.items(), *((name, NORMAL) for name in PLAIN)]


def _id(value):
    return value if isinstance(value, str) else type(value).__name__


class Reloaded:
    """Passes an agent through pickle between acting and learning."""

    def __init__(self, agent):
        self.agent, self.steps = agent, 0

    def __getattr__(self, name):
        return getattr(self.agent, name)

    def update(self, step):
        self.steps += 1
        if self.steps % 23 == 0:
            self.agent = pickle.loads(pickle.dumps(self.agent))
        self.agent.update(step)


@pytest.mark.parametrize(("name", "model"), HOMES.items(), ids=_id)
def test_its_assumptions_hold_at_home(name, model):
    assert cdm.method(name).assumes <= model.assumptions()


@pytest.mark.parametrize(
    ("name", "model", "broken"),
    [
        ("combinatorial-thompson", HOMES["mnl-ucb"], {"semi-bandit"}),
        ("combinatorial-ucb", HOMES["cascade-ucb"], {"semi-bandit"}),
        ("combinatorial-ucb", model_of("Slate", size=1), set()),
        ("cascade-ucb", HOMES["mnl-ucb"], {"cascade"}),
        ("cascade-ucb", HOMES["combinatorial-ucb"], set()),
        ("mnl-thompson", HOMES["cascade-ucb"], {"logit-choice"}),
        ("logistic-ucb", model_of("MultiArmedBandit", features=2), {"logistic"}),
        ("logistic-ucb", COINS, set()),
        ("multi-task-thompson", model_of("MultiArmedBandit", horizon=5, features=2), {"linear"}),
    ],
    ids=_id,
)
def test_another_form_of_response_breaks_its_assumptions(name, model, broken):
    assert cdm.method(name).assumes - model.assumptions() == broken


def test_every_bandit_agent_is_listed_here():
    methods = catalogue()["methods"]
    assert {name for name in methods if ".bandits." in methods[name]["class"]} == set(HOMES)


@pytest.mark.parametrize(
    ("name", "model"), [case for case in CASES if case[1] is not TASKS], ids=_id
)
def test_learns_against_the_true_optimum(name, model):
    training, regret = cdm.train(model, name, 2000, runs=3), Regret(model)
    at_random = regret.of_policy(cdm.Uniform())
    assert training.regret[:, -400:].mean() < at_random / 3
    assert np.mean([regret.of_policy(training.policy(run)) for run in range(3)]) < at_random / 4


@pytest.mark.parametrize("name", ["meta-thompson", "multi-task-thompson"])
def test_learns_to_play_as_if_it_knew_the_tasks_distribution(name):
    """Regret is against an agent that is told each task, so even the true prior leaves some."""

    class Informed(MultiTaskThompson):
        def prior(self, run, means, spreads):
            return TASKS.arms.centres, np.full(5, TASKS.task_spread)

    training = cdm.train(TASKS, name, 60, runs=20)
    excess = training.regret - cdm.train(TASKS, Informed(), 60, runs=20).regret
    early, late = excess[:, :2].mean(axis=1), excess[:, 40:].mean(axis=1)
    assert early.mean() > 3 * stats.sem(early)
    assert late.mean() < 3 * stats.sem(late)
    assert cdm.truth(TASKS, cdm.Effect(training.policy(), cdm.Uniform()), 500).interval[0] > 0


@pytest.mark.parametrize(("name", "model"), CASES, ids=_id)
def test_a_run_depends_on_its_own_seed_alone_and_survives_pickling(name, model):
    agent, episodes = cdm.method(name), 80 // model.horizon
    together = train_runs(model, agent, episodes, [1, 2, 3])
    log = together.log(1)
    assert log != together.log(0)
    assert (log.propensities is None) == bool(model.spaces.box)
    assert train_runs(model, Reloaded(agent), episodes, [2]).log() == log
    policy = together.policy(1)
    seen = Seen(log.spaces, log.observations, log.t, policy.first_memory(len(log)))
    restored = pickle.loads(pickle.dumps(policy))
    np.testing.assert_array_equal(restored.decide(seen), policy.decide(seen))


@pytest.mark.parametrize("name", HOMES)
@pytest.mark.parametrize("env", ["MDP", "Dosing"])
def test_an_unsuitable_problem_is_refused_before_training(name, env, monkeypatch):
    agent = cdm.method(name)
    monkeypatch.setattr(agent, "start", lambda task: pytest.fail("it started"))
    with pytest.raises(cdm.NotApplicable, match="needs"):
        cdm.train(env, agent, 1)


@pytest.mark.parametrize(
    ("name", "need"),
    [
        ("cascade-ucb", "lists of items"),
        ("meta-thompson", "several pulls"),
        ("intent-thompson", "intended action"),
        ("instrument-bandit", "treatment taken"),
        ("pomis-thompson", "causal diagram"),
        ("bounded-ucb", "from 0 to 1"),
        ("logistic-ucb", "from 0 to 1"),
    ],
)
def test_a_special_need_is_named(name, need):
    with pytest.raises(cdm.NotApplicable, match=need):
        cdm.train(LINEAR, name, 5)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("ucb", "noise", 0),
        ("ucb", "log", "file.parquet"),
        ("thompson", "epsilon", 2),
        ("linucb", "alpha", -1),
        ("linucb", "ridge", 0),
        ("lints", "logged_episodes", -1),
        ("lints", "prior_mean", 0.5),
        ("ipw-greedy", "epsilon", 0),
        ("linear-greedy", "weighting", "ips"),
        ("mnl-ucb", "rule", "greedy"),
        ("meta-thompson", "task_spread", 0),
        ("model-bandit", "outcome_model", "forest"),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(cdm.InputError, match=option):
        cdm.method(name, **{option: value})


@pytest.mark.parametrize("name", ["ucb", "thompson"])
def test_plain_agents_find_the_best_fixed_arm_of_a_contextual_bandit(name):
    model = model_of("ContextualBandit", actions=2, instance=1)
    values = [cdm.truth(model, cdm.Value(cdm.Always(arm))).value for arm in range(2)]
    # With a gap of 0.28 and a noise of 1.5, UCB gives the worse arm some 400 pulls.
    training = cdm.train(model, name, 4000, runs=4)
    played = np.array([training.log(run).actions[2000:] for run in range(4)])
    assert (played == np.argmax(values)).mean() > 0.9


@pytest.mark.parametrize("name", ["decaying-greedy", "ucb", "thompson"])
def test_unplayed_arms_come_first(name):
    options = {"epsilon": 0} if "greedy" in name else {}
    training = cdm.train(NORMAL, cdm.method(name, **options), 5, runs=4)
    for run in range(4):
        assert sorted(training.log(run).actions) == [0, 1, 2, 3, 4]
        np.testing.assert_allclose(training.log(run).propensities, 1 / np.arange(5, 0, -1))


def test_the_units_of_a_network_share_what_they_learn():
    env = model_of("Interference", units=50)
    training = cdm.train(env, "linucb", 40, runs=2)
    assert training.log(0) == cdm.train(env, "linucb", 40).log()
    assert cdm.truth(env, cdm.Effect(training.policy(1), cdm.Uniform()), 200).interval[0] > 0
