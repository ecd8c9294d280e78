"""What the confounded models with equations claim, checked on their exact observed distributions.

Every coin in a model's own equations is followed both ways, at a fixed observation and fixed
continuous noise. That noise is independent of the coins, so what holds given it holds on average.
"""

import itertools
import math
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import cdm_envs as cdm
from cdm_envs import Assumption
from cdm_envs.envs import coins
from cdm_envs.envs.confounded import bandit
from cdm_envs.envs.confounded.bandit import ConfoundedBandit
from cdm_envs.envs.confounded.continuous import ContinuousConfoundedMDP
from cdm_envs.envs.confounded.instrument_toys import ContinuousInstrumentToy
from cdm_envs.envs.confounded.mediator_toys import ContinuousMediatorToy, target
from cdm_envs.envs.confounded.noncompliance import NonCompliance
from cdm_envs.envs.dtr.course import TreatmentCourse

SWITCHES = ("instrument", "mediator", "proxies", "experiment", "surrogate")
NEXT_SITUATION = range(5)


class Path:
    """Stands for the noise: its coins fall as scripted, then the first way that they can."""

    def __init__(self, script, pending):
        self.script, self.pending, self.falls, self.chance = script, pending, [], 1.0
        self.ignored = ()

    def __lt__(self, chance):
        assert -1e-12 <= chance <= 1 + 1e-12
        if len(self.falls) < len(self.script):
            fall = self.script[len(self.falls)]
        else:
            fall = chance > 0
            if 0 < chance < 1:
                self.pending.append([*self.falls, False])
        self.falls.append(fall)
        self.chance *= chance if fall else 1 - chance
        return fall


def law(model, observation, action=None, shock=0.0, t=0):
    """One row for each way that a step can go, under the logging policy or a forced action."""
    module, names = sys.modules[type(model).__module__], list(model.variables())
    rows, pending, seen = [], [[]], len(observation)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coins, "uniform", lambda path, slot: 0.5 if slot in path.ignored else path)
        patch.setattr(bandit, "uniform", lambda *_: 0.5 + shock / 2)
        patch.setattr(module, "normal", lambda *_: shock, raising=False)
        while pending:
            path, state = Path(pending.pop(), pending), np.zeros(len(names))
            # This toy draws the instrument from the first observation, so it is put in twice.
            with pytest.MonkeyPatch.context() as first:
                if isinstance(model, ContinuousInstrumentToy):
                    first.setattr(module, "normal", lambda _, slot: observation[slot])
                model.start(state, path)
            state[:seen] = observation
            taken = model.behave(state, t, path)[0] if action is None else action
            before, path.ignored = state.copy(), NEXT_SITUATION
            reward, _ = model.step(state, taken, t, path)
            rows.append([path.chance, taken, reward, *before, *state])
    rows = np.array(rows)
    before, after = np.split(rows[:, 3:], 2, axis=1)
    logged = [name for name, role in model.roles().items() if role != "scratch"]
    columns = dict(zip(("chance", "action", "reward"), rows.T, strict=False))
    # Stands for any value function: it is far from linear in the next observation.
    columns["onward"] = columns["reward"] + np.sin(1 + after[:, :seen] @ np.arange(2, seen + 2))
    columns["next"] = after[:, 0]
    return pd.DataFrame(columns | model.read(logged, before, after))


def mean(rows, column):
    return rows.chance @ rows[column] / rows.chance.sum()


def cells(rows, names, outcome):
    """The chances, and the outcome's partial means, of the cells of some binary columns."""
    index = tuple(rows[name].to_numpy(int) for name in names)
    p, y = np.zeros((2, *[2] * len(names)))
    np.add.at(p, index, rows.chance.to_numpy())
    np.add.at(y, index, (rows.chance * rows[outcome]).to_numpy())
    return p, y


# Each formula gives both actions' mean outcomes, from logged columns alone.


def adjusted(rows, outcome):
    p, y = cells(rows, ["action"], outcome)
    return y / p


def front_door(rows, outcome):
    p, y = cells(rows, ["action", "mediator"], outcome)
    return p / p.sum(1, keepdims=True) @ (p.sum(1) @ (y / p))


def wald(rows, outcome):
    p, y = cells(rows, ["action", "instrument"], outcome)
    treated, means = p[1] / p.sum(0), y.sum(0) / p.sum(0)
    return means[0] + np.diff(means) / np.diff(treated) * (np.arange(2) - treated[0])


def proximal(rows, outcome):
    p, y = cells(rows, ["action", "action_proxy", "outcome_proxy"], outcome)
    return np.linalg.solve(p, y.sum(2, keepdims=True))[..., 0] @ p.sum((0, 1))


def experimental(rows, outcome):
    return adjusted(rows[rows.experiment == 1], outcome)


def surrogate_index(rows, outcome):
    others, trial = rows[rows.experiment == 0], rows[rows.experiment == 1]
    line = np.polyfit(others.surrogate, others[outcome], 1, w=np.sqrt(others.chance))
    return np.polyval(line, adjusted(trial, "surrogate"))


FORMULAS = {
    adjusted: {Assumption.UNCONFOUNDED},
    wald: {Assumption.INSTRUMENT},
    front_door: {Assumption.MEDIATOR},
    proximal: {Assumption.PROXIES},
    experimental: {Assumption.EXPERIMENT},
    surrogate_index: {Assumption.SURROGATE, Assumption.EXPERIMENT},
}
ROUTE_OF = dict(zip(SWITCHES, list(FORMULAS)[1:], strict=True))


def forced(model, observation, outcome, **given):
    return np.array([mean(law(model, observation, a, **given), outcome) for a in (0, 1)])


def q_star(model, observation, t=0, horizon=None):
    timing = (t, model.gamma, horizon or model.horizon)
    return np.array([model.optimal_action_value(observation, a, *timing) for a in (0, 1)])


def check_claims(model, observation, outcome, **given):
    rows, true = law(model, observation, **given), forced(model, observation, outcome, **given)
    claimed = [formula for formula, needs in FORMULAS.items() if needs <= model.assumptions()]
    for formula in claimed:
        assert formula(rows, outcome) == pytest.approx(true, abs=1e-9), formula.__name__
    return len(claimed)


def settings(switches, count):
    rng = np.random.default_rng(0)
    dials = itertools.cycle([(1, 0.05), (0, 0.05), (0.4, 0.2), (1, 0), (1, 0.5)])
    for confounding, overlap in itertools.islice(dials, count):
        chosen = rng.choice(["valid", "invalid", "off"], len(switches), p=[0.5, 0.3, 0.2]).tolist()
        yield dict(zip(switches, chosen, strict=True), confounding=confounding, overlap=overlap)


def test_whatever_the_bandit_claims_identifies_the_truth():
    rng, claims = np.random.default_rng(0), 0
    for setting in settings(SWITCHES, 30):
        model = ConfoundedBandit(reward=str(rng.choice(["binary", "continuous"])), **setting)
        x = rng.uniform(-1, 1, 3)
        claims += check_claims(model, x, "reward", shock=rng.uniform(-1, 1))
        assert forced(model, x, "reward") == pytest.approx(q_star(model, x), abs=1e-12)
    assert claims > 60


def test_whatever_the_continuous_mdp_claims_identifies_any_value():
    rng, claims = np.random.default_rng(0), 0
    for setting in settings(SWITCHES[:3], 20):
        model = ContinuousConfoundedMDP(**setting)
        claims += check_claims(model, rng.normal(size=2), "onward", shock=rng.normal())
    assert claims > 25


@pytest.mark.parametrize(
    ("kind", "switch"),
    [(ConfoundedBandit, s) for s in SWITCHES]
    + [(ContinuousConfoundedMDP, s) for s in SWITCHES[:3]],
)
def test_a_route_is_exact_at_the_defaults_and_far_out_when_invalid(kind, switch):
    valid, invalid, formula = kind(), kind(**{switch: "invalid"}), ROUTE_OF[switch]
    x = np.zeros(len(valid.spaces.observed))
    true = np.diff(forced(valid, x, "reward"))
    # An instrument that leans towards the confounder also strengthens it.
    assert len(valid.assumptions() - invalid.assumptions() - {Assumption.BOUNDED_CONFOUNDING}) == 1
    assert FORMULAS[formula] <= valid.assumptions()
    assert not FORMULAS[formula] <= invalid.assumptions()
    assert np.diff(formula(law(valid, x), "reward")) == pytest.approx(true, abs=1e-9)
    assert abs(np.diff(formula(law(invalid, x), "reward")) - true) > true / 2
    assert np.diff(adjusted(law(valid, x), "reward")) < 0 < true


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"confounding": 0},
        {"experiment": "off", "confounding": 0.3, "instrument": "off"},
        {"experiment": "invalid", "instrument": "invalid", "overlap": 0},
    ],
)
def test_the_odds_ratio_bound_is_reached_and_never_passed(setting):
    model, ratios = ConfoundedBandit(proxies="off", **setting), []
    for x0 in (-1, -0.3, 0.5, 1):
        p, _ = cells(law(model, [x0, 0, 0]), ["action", "confounder"], "reward")
        ratios += list(p[1] / p[0] / (p[1].sum() / p[0].sum()))
    assert np.exp(np.abs(np.log(ratios)).max()) == pytest.approx(model.odds_ratio_bound)


@pytest.mark.parametrize("x", [[1, -1, 0], [-1, 1, 0], [1, 1, 0], [0, 0, 0]])
@pytest.mark.parametrize("shock", [-1, 1])
def test_binary_rewards_lie_within_balke_and_pearls_bounds(x, shock):
    model = ConfoundedBandit(reward="binary", proxies="off")
    p, _ = cells(law(model, x, shock=shock), ["instrument", "action", "reward"], "reward")
    # Response types: the action at each assignment, and the reward under each action.
    types = np.array(list(itertools.product((0, 1), repeat=4)))
    shown = [(types[:, z] == a) & (types[:, 2 + a] == y) for z, a, y in np.ndindex(2, 2, 2)]
    effect, chances = types[:, 3] - types[:, 2], (p / p.sum((1, 2), keepdims=True)).ravel()
    low, high = (s * optimize.linprog(s * effect, A_eq=shown, b_eq=chances).fun for s in (1, -1))
    assert low < np.diff(q_star(model, np.array(x))) < high < low + 0.7


@pytest.mark.parametrize("model", [ConfoundedBandit(), NonCompliance()])
def test_the_bandits_closed_forms_match_quadrature(model):
    def over_x1(pick):
        return integrate.quad(lambda x: pick(q_star(model, [0, x])) / 2, -1, 1, points=[-0.6])[0]

    assert cdm.truth(model, cdm.OptimalValue()).value == pytest.approx(over_x1(max), abs=1e-9)
    for action in (0, 1):
        true = cdm.truth(model, cdm.Value(cdm.Always(action))).value
        assert true == pytest.approx(over_x1(lambda q, a=action: q[a]), abs=1e-9)


def test_the_effect_on_the_treated_matches_replay():
    model = ConfoundedBandit(mediator="invalid")
    log = cdm.collect(model, 100_000)
    treated, untreated = (cdm.replay(model, log, cdm.Always(a)) for a in (1, 0))
    gains = (treated.rewards - untreated.rewards)[log.actions == 1]
    assert abs(cdm.truth(model, cdm.EffectOnTreated()).value - gains.mean()) < 4 * stats.sem(gains)
    assert log.propensities is None
    assert set(log.roles) == {*SWITCHES, "action_proxy", "outcome_proxy"} - {"proxies"}


@pytest.mark.parametrize("mediator", ["valid", "invalid"])
def test_natural_effects_match_the_mediation_formula(mediator):
    model = ConfoundedBandit(mediator=mediator, overlap=0.5, proxies="off")
    p, y = cells(law(model, np.zeros(3)), ["action", "mediator"], "reward")
    means = y / p @ (p / p.sum(1, keepdims=True)).T
    direct, indirect = means[1, 0] - means[0, 0], means[1, 1] - means[1, 0]
    assert cdm.truth(model, cdm.NaturalDirectEffect()).value == pytest.approx(direct, abs=1e-9)
    assert cdm.truth(model, cdm.NaturalIndirectEffect()).value == pytest.approx(indirect, abs=1e-9)


@pytest.mark.parametrize("model", [ConfoundedBandit(features=2), ContinuousConfoundedMDP()])
def test_conditional_effects_match_replay(model):
    treated, untreated = (cdm.collect(model, 20_000, policy=cdm.Always(a)) for a in (1, 0))
    states = treated.observations[treated.t == 0]
    true = cdm.truth(model, cdm.ConditionalEffect(cdm.Always(1), cdm.Always(0), states))
    errors = treated.returns() - untreated.returns() - true.value
    moments = errors[:, None] * np.c_[np.ones(len(states)), states]
    assert true.exact and (abs(moments.mean(axis=0)) < 4 * stats.sem(moments)).all()


def test_the_assignment_is_an_instrument_for_what_is_taken():
    model, x = NonCompliance(), np.zeros(2)
    rows = law(model, x)
    assert adjusted(rows, "reward") == pytest.approx(q_star(model, x), abs=1e-12)
    rows = rows.rename(columns={"action": "instrument", "treatment": "action"})
    assert np.diff(wald(rows, "reward")) == pytest.approx(0.18, abs=1e-9)
    assert np.diff(adjusted(rows, "reward")) < 0


@pytest.mark.parametrize(("gamma", "horizon"), [(0.9, 10), (1, 63), (0, 2), (0.95, math.inf)])
def test_the_continuous_mdps_closed_forms_solve_bellmans_equations(gamma, horizon):
    model, x = ContinuousConfoundedMDP(gamma=gamma, proxies="off"), np.array([0.7, -0.4])

    def best(health, t):
        low, high = (np.diff(q_star(model, [health, m], t, horizon))[0] for m in (0, 1))
        kink = low / (low - high)

        def weighted(marker):
            return q_star(model, [health, marker], t, horizon).max(axis=0) * stats.norm.pdf(marker)

        return sum(integrate.fixed_quad(weighted, *e, n=60)[0] for e in [(-12, kink), (kink, 12)])

    # Values are linear in health, so its mean is enough.
    rewards, healths = forced(model, x, "reward"), forced(model, x, "next")
    backed_up = rewards + gamma * np.array([best(health, 1) for health in healths])
    assert q_star(model, x, 0, horizon) == pytest.approx(backed_up, abs=1e-9)
    optimum = cdm.truth(model, cdm.OptimalValue(horizon=horizon))
    assert optimum.exact and optimum.value == pytest.approx(best(0, 0), abs=1e-9)

    ends = [law(model, [health, 0], 1) for health in (0, 1)]
    lines = np.array([[mean(rows, name) for rows in ends] for name in ("reward", "next")])
    value = health = 0
    for t in range(min(horizon, 700)):
        paid, health = lines @ [1 - health, health]
        value += gamma**t * paid
    true = cdm.truth(model, cdm.Value(cdm.Always(1), horizon=horizon))
    assert true.exact and true.value == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize("instrument", ["valid", "invalid"])
@pytest.mark.parametrize("t", [0, 2])
def test_the_regimes_instrument_identifies_each_stage(instrument, t):
    model, x = TreatmentCourse(confounding=1, instrument=instrument), [t, 0.6, -0.3, 1, 0.2]
    rows, true = law(model, x, shock=0.4, t=t), forced(model, x, "onward", shock=0.4, t=t)
    exact = np.allclose(wald(rows, "onward"), true, rtol=0, atol=1e-9)
    assert exact == (Assumption.INSTRUMENT in model.assumptions()) == (instrument == "valid")
    assert abs(np.diff(adjusted(rows, "onward") - true)) > 0.5
    plain = TreatmentCourse()
    for outcome in ("reward", "next"):
        assert forced(model, x, outcome, t=t) == pytest.approx(forced(plain, x, outcome, t=t))
    assert forced(plain, x, "onward", shock=0.4, t=t) == pytest.approx(true)
    assert model.hides_propensity() and not TreatmentCourse(instrument=True).hides_propensity()


@pytest.mark.parametrize("confounding", [0, 1])
def test_the_continuous_toys_claim_only_what_is_exact(confounding):
    shi = ContinuousMediatorToy(features=3, confounding=confounding)
    assert check_claims(shi, [0.3, -0.2, 0.5], "onward", shock=0.7) == 2 - confounding
    xu, x = ContinuousInstrumentToy(confounding=confounding), [0.3, -0.9]
    assert check_claims(xu, x, "onward") == 2 - 2 * confounding
    rows = law(xu, x)
    assert wald(rows, "reward") == pytest.approx([-0.6, 1.4], abs=1e-9)
    assert (abs(wald(rows, "onward") - forced(xu, x, "onward")).max() > 1e-3) == confounding


@pytest.mark.parametrize(("features", "value", "error"), [(1, 1.4607, 0.0011), (3, 1.8933, 0.0018)])
def test_shis_continuous_toy_has_its_known_values(features, value, error):
    model = ContinuousMediatorToy(features=features)
    true = cdm.truth(model, cdm.Value(target, horizon=math.inf), episodes=60_000)
    assert abs(true.value - value) < 3 * math.hypot(error, true.stderr) < 0.02


def test_xus_continuous_toy_has_its_known_values():
    model = ContinuousInstrumentToy()
    for action in (0, 1):
        true = cdm.truth(model, cdm.Value(cdm.Always(action), horizon=math.inf))
        assert true.exact and true.value == pytest.approx(20 * action, abs=1e-9)
    assert q_star(model, [0.5, 0.2], horizon=math.inf) == pytest.approx([7 + 18, 7 + 20])
