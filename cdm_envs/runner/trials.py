"""Running one method once, and turning what it gives, or how it fails, into a row."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from cdm_envs.core.errors import InputError, MissingExtra, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.policies import as_policy
from cdm_envs.core.question import Question
from cdm_envs.runner.kinds import Kind
from cdm_envs.runner.online import train_runs
from cdm_envs.runner.plan import Given, Scenario
from cdm_envs.truth import truth
from cdm_envs.truth.regret import Regret

Row = dict[str, Any]

_CURVE_POINTS = 50
_REGRETS = {Kind.LEARNER: "regret of the learned policy", Kind.AGENT: "cumulative regret"}


class Trial(NamedTuple):
    """What names a row."""

    env: str
    question: str
    method: str
    episodes: int
    replication: int


def trials_of(scenario: Scenario) -> Iterator[Trial]:
    asked = list(map(repr, scenario.questions))
    for contender in scenario.contenders:
        for question in [_REGRETS[contender.kind]] if contender.kind in _REGRETS else asked:
            for episodes in scenario.episodes:
                for replication in range(scenario.replications):
                    yield Trial(scenario.name, question, contender.name, episodes, replication)


class Scorer:
    """A scenario with its true answers, which no method sees."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.regret = scenario, Regret(scenario.model)
        self.contenders = {contender.name: contender for contender in scenario.contenders}
        kinds = {contender.kind for contender in scenario.contenders}
        asked = scenario.questions if Kind.ESTIMATOR in kinds else ()
        self.truths = {repr(q): (q, truth(scenario.model, q)) for q in asked}
        if kinds - {Kind.ESTIMATOR}:
            # Worked out here once, not in every worker. If it is unknown, each row will say so.
            with suppress(NotApplicable):
                _ = self.regret.optimum

    def blank(self, trial: Trial, given: Given | None = None, found: Estimate | None = None) -> Row:
        """A row with all but the method's outcome."""
        contender = self.contenders[trial.method]
        row = {**trial._asdict(), "kind": str(contender.kind), **self.scenario.sweep}
        row["seed"] = self.scenario.replication_seed(trial.replication)
        if trial.question in self.truths:
            true = self.truths[trial.question][1]
            if not np.ndim(true.value):
                row |= {"truth": true.value, "truth_stderr": true.stderr}
        with suppress(Exception):
            broken = self.scenario.broken(contender.method, given, found)
            if broken is not None:
                row |= {"assumptions_hold": not broken, "broken": ", ".join(broken)}
        return row | {"status": "ok"}

    def run(
        self, trials: Sequence[Trial], beginning: Callable[[Sequence[Trial]], None]
    ) -> Iterator[list[Row]]:
        """The rows of offline trials in order, or of one agent's, which run in lockstep."""
        if self.contenders[trials[0].method].kind is Kind.AGENT:
            beginning(trials)
            rows = self._train(trials)
            if rows[0]["status"] != "failed" or len(trials) == 1:
                yield rows
            else:
                # The fault may be one run's alone.
                for trial in trials:
                    yield from self.run([trial], beginning)
            return
        drawn = None
        for trial in trials:
            if drawn != (trial.episodes, trial.replication):
                drawn = (trial.episodes, trial.replication)
                given = self.scenario.given(*drawn)
            beginning([trial])
            yield [self._offline(trial, given)]

    def _offline(self, trial: Trial, given: Given) -> Row:
        contender, log, row, found = self.contenders[trial.method], given.log, Row(), None
        with _outcome(row):
            # A copy, so that no replication learns from another.
            method = copy.deepcopy(contender.method)
            if contender.kind is Kind.LEARNER:
                row["truth"] = self.regret.optimum
                with _timed(row):
                    policy = as_policy(getattr(method, "fit", method)(log))
                # A seed of its own, so that the spread over replications shows this error too.
                seed = self.scenario.replication_seed(trial.replication)
                row["regret"] = self.regret.of_policy(policy, seed)
            else:
                question, true = self.truths[trial.question]
                with _timed(row):
                    result = getattr(method, "estimate", method)(log, question)
                found = _as_estimate(result, np.shape(true.value))
                row |= _scores(found, true, question)
        return self.blank(trial, given, found) | row

    def _train(self, trials: Sequence[Trial]) -> list[Row]:
        rows, episodes = list(map(self.blank, trials)), trials[0].episodes
        seeds = [self.scenario.replication_seed(trial.replication) for trial in trials]
        shared: Row = {}
        with _outcome(shared):
            shared["truth"] = self.regret.optimum
            with _timed(shared, len(rows)):
                agent = copy.deepcopy(self.contenders[trials[0].method].method)
                training = train_runs(self.scenario.model, agent, episodes, seeds)
            curves = training.regret.cumsum(axis=1)[:, checkpoints(episodes) - 1]
            for row, curve in zip(rows, curves, strict=True):
                row |= {"regret": curve[-1], "curve": curve.tolist()}
        return [row | shared for row in rows]


def checkpoints(episodes: int) -> Any:
    """The episode counts at which a row's ``curve`` holds the cumulative regret."""
    shares = np.arange(1, _CURVE_POINTS + 1) * episodes / _CURVE_POINTS
    return np.unique(np.ceil(shares).astype(int))


def _as_estimate(result: Any, shape: tuple[int, ...]) -> Estimate:
    """A user's estimator may give a bare value, or a number and its interval's two ends."""
    if not isinstance(result, Estimate):
        if result is None or np.shape(result) not in (shape, (3, *shape)):
            raise InputError("an estimator returns an Estimate, a value or (value, lower, upper)")
        given = np.asarray(result, np.float64)
        bare = given.shape == shape
        result = Estimate(given[()]) if bare else Estimate(given[0], interval=(given[1], given[2]))
    if not (np.isfinite(result.value).all() or result.bounds or _withheld(result)):
        raise InputError(f"the estimate is {result.value}")
    return result


def _withheld(found: Estimate) -> str:
    return found.diagnostics.get("no interval", "")


def _scores(found: Estimate, true: Estimate, question: Question) -> Row:
    lower, upper = found.interval
    row: Row = {"reason": _withheld(found)}
    if not np.isnan(lower).any():
        # The slack lets an exact answer cover, despite rounding.
        slack = 1e-9 * (1 + np.abs(true.value))
        covered = (lower - slack <= true.value) & (true.value <= upper + slack)
        row |= {"covered": np.mean(covered), "width": np.mean(np.subtract(upper, lower))}
    if np.ndim(true.value):
        row |= question.scores(found, true)
    else:
        # The midpoint of bounds is not offered as an estimate.
        value = math.nan if found.bounds else found.value
        row |= {"estimate": value, "stderr": found.stderr, "lower": lower, "upper": upper}
        row["error"] = abs(value - true.value)
    return row


@contextmanager
def _timed(row: Row, shares: int = 1) -> Iterator[None]:
    begun = time.perf_counter()
    yield
    row["seconds"] = (time.perf_counter() - begun) / shares


@contextmanager
def _outcome(row: Row) -> Iterator[None]:
    """Turns a method's failure into its row's status, so that the run goes on."""
    try:
        yield
    except (NotApplicable, MissingExtra) as reason:
        row |= {"status": "skipped", "reason": str(reason)}
        row["provisional"] = isinstance(reason, MissingExtra)
    except (Exception, SystemExit) as error:
        row |= {"status": "failed", "reason": f"{type(error).__name__}: {error}"}
