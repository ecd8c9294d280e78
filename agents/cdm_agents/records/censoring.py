"""Inverse probability of censoring weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.columns import levels_of, recorded_columns
from cdm_agents.inference import Terms, effective_size
from cdm_agents.nuisance import Basis, Covariates, PropensityModel
from cdm_agents.nuisance.logit import SeriesLogit
from cdm_agents.one_stage.base import at_actions, too_few_rows
from cdm_agents.sequential.weighting import WeightingEstimator
from cdm_envs.core.arrays import Array
from cdm_envs.core.assumption import Assumption
from cdm_envs.core.errors import InputError
from cdm_envs.core.gaps import first_dropout
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, NO_NETWORK, Need
from cdm_envs.core.policy import Policy

DROPOUT = Need(
    "a column with the role 'dropout' that marks some", lambda log: bool(first_dropout(log))
)
FEWEST_FOLLOWED = 30
MOST_UNREACHED = 0.01


@dataclass(kw_only=True)
class CensoringWeights(WeightingEstimator):
    """Censoring weights: importance sampling in which those who stay stand in for dropouts.

    Robins and Rotnitzky (1992); Robins, Hernán and Brumback (2000). Each reward has its
    per-decision importance weight, over the estimated chance of having stayed so far. The chance
    of leaving after a step is a pooled logit in that step's number, observation, logged columns,
    action, reward and next observation. The interval includes its fit.

    Assumes that dropout depends on nothing else, and that everyone has some chance to stay. There
    is no interval where the fit says otherwise, or fewer than 30 effective episodes reach the end.
    """

    dropout_model: Any = None
    """``"linear"``, or terms in those columns and ``t``, ``took``, ``reward`` and ``next_x``."""

    needs = (FINITE_ACTIONS, NO_NETWORK, DROPOUT)  # type: ignore[assignment]
    tolerates = frozenset({Assumption.NO_DROPOUT})

    def evaluator(self, log: Log, gamma: float, horizon: Any) -> Callable[[Policy], Terms]:
        weighting = self.weighting(log, gamma, horizon)
        used, dropout = weighting.log, _Dropout(log, horizon, self.dropout_model)
        weighting.censoring = dropout  # type: ignore[assignment]
        rewards = used.rewards * weighting.discounts[used.t] / dropout.followed
        stand_ins = used.ended / dropout.followed[weighting.last]
        size = effective_size(stand_ins)

        def terms(policy: Policy) -> Terms:
            weights = weighting.weigh(policy, policy.along(used))
            found = weighting.undoubled(weighting.terms(weights, weights.by_row * rewards))
            found.weights = weights.by_row[weighting.last] * stand_ins
            found.no_interval = found.no_interval or too_few_rows(policy, found.weights)
            if dropout.unreached > MOST_UNREACHED:
                found.no_interval = (
                    f"about {dropout.unreached:.0%} of episodes are sure to drop out"
                )
            elif size < FEWEST_FOLLOWED and not found.no_interval:
                found.no_interval = f"only {size:.0f} effective episodes are followed to the end"
            return found

        return terms


class _Dropout:
    """The fitted chance of still being followed, for each row before the horizon."""

    def __init__(self, log: Log, horizon: Any, spec: Any) -> None:
        if not (spec is None or isinstance(spec, str | list | tuple)):
            raise InputError("dropout_model must be None, 'linear' or a list of terms")
        self.log, self.used = log, log.t < horizon
        self.at_risk = np.flatnonzero(~log.terminated & (log.t < min(horizon, log.horizon) - 1))
        left, stays = log.truncated[self.at_risk].astype(np.int64), np.ones(len(log))
        self.fit: Any = None
        if left.any():
            x = _record(log).take(self.at_risk)
            if spec is None:
                # It is the dropouts, and not the rows, that limit how many terms can be fitted.
                basis = Basis(x.matrix(), rows=left.sum() / 4)
                design = basis(x.matrix())
                self.fit = SeriesLogit(design, left, 2, basis.penalties, shrink=True)
            else:
                model = PropensityModel(spec, x, left, 2)
                design = model.design(x)
                self.fit = model.fit(design, left)
            stays[self.at_risk] = at_actions(self.fit.predict(design), 0 * left)
        logs = np.log(np.maximum(stays, 1e-12))
        before = logs.cumsum() - logs
        followed = np.exp(before - before[log.starts[:-1]][log.trajectory])
        self.followed = followed[self.used]
        self.unreached = float((1 / followed)[stays < 0.02].sum() / log.trajectories)
        self.diagnostics = {
            "episodes that dropped out": int(left.sum()),
            "least chance of being followed": float(self.followed.min()),
        }

    def influence(self, earned: Array) -> Array | float:
        """Each trajectory's influence, through the fit, on the sum of the used rows' earnings."""
        if self.fit is None:
            return 0.0
        log, by_row, found = self.log, np.zeros(len(self.log)), np.zeros(len(self.log))
        by_row[self.used] = earned
        running = by_row.cumsum()
        later = running[log.starts[1:] - 1][log.trajectory] - running
        found[self.at_risk] = self.fit.influence(-later[self.at_risk])
        return log.discounted_sums(found)


def _record(log: Log) -> Covariates:
    """What is known once each step is over."""
    now = Covariates.of(log.spaces, log.observations)
    named = dict(zip(now.names, now.values.T, strict=True)) | recorded_columns(log)
    named |= {"t": log.t, "took": log.actions, "reward": log.rewards}
    levels = levels_of(log, named) | now.levels | {"took": log.spaces.actions}
    if log.final_observations is not None:
        after = Covariates.of(log.spaces, log.next_observations)
        named |= {f"next_{n}": v for n, v in zip(after.names, after.values.T, strict=True)}
        levels |= {f"next_{name}": count for name, count in after.levels.items()}
    return Covariates(np.column_stack(list(named.values())), tuple(named), levels)
