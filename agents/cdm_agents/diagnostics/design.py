"""Checks of how actions were assigned: overlap, balance and an instrument's strength."""

import math
from dataclasses import dataclass

import numpy as np

from cdm_agents.columns import matrix_of, standardised, state_of
from cdm_agents.diagnostics.base import ENOUGH_EPISODES, Diagnostic, SignFlips, finding, p_value
from cdm_agents.diagnostics.moments import Given
from cdm_agents.hidden.weak import WEAK
from cdm_agents.inference import effective_size
from cdm_agents.nuisance import features
from cdm_agents.one_stage.base import at_actions
from cdm_agents.overlap.chances import action_chances, logged_propensities
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import NotApplicable
from cdm_envs.core.finding import Finding
from cdm_envs.core.log import Log
from cdm_envs.core.method import FINITE_ACTIONS, TWO_ACTIONS, column
from cdm_envs.core.role import Role

THIN = 0.05
"""A propensity is thin below this part of an even share."""
MOST_THIN = 0.02
MOST_DIFFERENCE = 0.1
FEWEST_CLUSTERS = 20


def _by_episode(log: Log, values: Array) -> Array:
    return np.add.reduceat(values, log.starts[: -1 : log.units], axis=0)


def _state_counts(log: Log) -> tuple[Array, Array]:
    """``[states met, actions]`` counts, and each row's place among those states."""
    met, state = np.unique(log.observations, return_inverse=True)
    arms = log.spaces.actions
    return np.bincount(state * arms + log.actions, None, len(met) * arms).reshape(-1, arms), state


def _propensities(log: Log) -> tuple[Array, Array | None]:
    """Each logged action's probability; and every action's, unless that needs a needless fit."""
    own = logged_propensities(log)
    if own is not None:
        return own, action_chances(log) if log.spaces.actions == 2 else None
    if log.spaces.states:
        counts, state = _state_counts(log)
        chances = (counts / counts.sum(1, keepdims=True))[state]
    else:
        chances = action_chances(log)
    return np.maximum(at_actions(chances, log.actions), 1e-12), chances


@dataclass(kw_only=True)
class OverlapCheck(Diagnostic):
    """Measures how often an action has almost no chance of being taken.

    A propensity is thin below a twentieth of an even share: 0.025 with two actions. The log is
    flagged if some action's is thin at clearly more than 2% of decisions. Logged propensities of
    many actions show only the one taken, so the share is then what inverse weights fail to reach.
    Without logged ones they are fitted, or counted in each finite state that has rows enough.
    """

    needs = (FINITE_ACTIONS,)

    def examine(self, log: Log, rng: np.random.Generator) -> Finding:
        from scipy.special import bdtr, ndtri

        arms, (own, chances) = log.spaces.actions, _propensities(log)
        limit, taken = THIN / arms, log.actions[:, None] == np.arange(arms)
        if chances is None:
            thin = 1 - taken * ((own >= limit) / own)[:, None]
        elif log.propensities is None and log.spaces.states:
            counts, state = _state_counts(log)
            # Thin only if the count is too low for three times the limit, as many states are rare.
            rare = bdtr(counts, counts.sum(1, keepdims=True), 3 * limit) < self.alpha / arms
            thin = 1.0 * (rare[state] & (chances < limit))
        else:
            thin = 1.0 * (chances < limit)
        shares = thin.mean(0)
        parts = (
            _by_episode(log, thin - shares) if log.episodes >= FEWEST_CLUSTERS else thin - shares
        )
        margins = ndtri(1 - self.alpha / arms) * np.linalg.norm(parts, axis=0) / len(log)
        worst = int(np.argmax(shares - margins))
        share, flagged = max(float(shares[worst]), 0.0), (shares - margins)[worst] > MOST_THIN
        sizes = [effective_size(1 / own[taken[:, arm]]) for arm in range(arms)]
        message = f"no sign that an action's propensity is often below {limit:.2g}"
        if flagged:
            message = (
                f"action {log.spaces.label(worst)!r} has a propensity below {limit:.2g} "
                f"at {share:.0%} of decisions"
            )
        return finding(
            flagged,
            message,
            None,
            share_thin=share,
            propensities="estimated" if log.propensities is None else "logged",
            least_propensity_taken=float(own.min()),
            least_effective_rows=min(sizes),
        )


@dataclass(kw_only=True)
class BalanceCheck(Diagnostic):
    """Checks that inverse propensity weights make each action's rows look like the whole log.

    For each action and each observed column or covariate, the weighted mean is compared with the
    log's, in standard deviations. The log is flagged if the largest difference is above 0.1
    (Austin and Stuart, 2015) and, by flips of episodes' signs, more than chance. That points to
    wrong propensities or poor overlap. Fitted propensities balance their own columns almost by
    construction, and no balance says anything of what was not recorded.
    """

    needs = (FINITE_ACTIONS, ENOUGH_EPISODES)

    def examine(self, log: Log, rng: np.random.Generator) -> Finding:
        from scipy.sparse import csr_array

        names, x = _covariates(log)
        arms, flips, weights = log.spaces.actions, SignFlips(log, rng), 1 / _propensities(log)[0]
        counts, rows = np.bincount(log.actions, None, arms), np.arange(len(log))
        totals = np.bincount(log.actions, weights, arms)

        def sums(values: Array, groups: Array, count: int) -> Array:
            return csr_array((values, (groups, rows)), shape=(count, len(log))) @ x

        crude = sums(1 / counts[log.actions], log.actions, arms)
        cells = flips.bunch * arms + log.actions
        parts = sums(weights / totals[log.actions], cells, flips.bunches * arms)
        parts = parts.reshape(flips.bunches, arms, -1)
        weighted = parts.sum(0)
        parts -= sums(np.full(len(log), 1 / len(log)), flips.bunch, flips.bunches)[:, None]
        parts = parts[:, counts > 0].reshape(flips.bunches, -1)
        p = p_value(np.abs(weighted).max(), np.abs(flips.signs @ parts).max(axis=1))
        arm, j = np.unravel_index(np.abs(weighted).argmax(), weighted.shape)
        after, before = float(abs(weighted[arm, j])), float(np.abs(crude).max())
        message = (
            f"the largest standardised difference is {before:.2f} unweighted and {after:.2f} "
            f"weighted, in {names[j]} under action {log.spaces.label(int(arm))!r}"
        )
        flagged = p <= self.alpha and after > MOST_DIFFERENCE
        return finding(flagged, message, p, unweighted=before, weighted=after, column=names[j])


def _covariates(log: Log) -> tuple[list[str], Array]:
    """Standardised columns that vary. Levels with under 2% of the rows are left out."""
    x, found = state_of(log, Role.COVARIATE), {}
    for name, values in zip(x.names, x.values.T, strict=True):
        if name not in x.levels:
            found[name] = values
            continue
        labels = log.spaces.categories.get(name)
        for level in np.flatnonzero(np.bincount(values.astype(np.int64)) >= 0.02 * len(log)):
            found[f"{name}={labels[level] if labels else level}"] = 1.0 * (values == level)
    names = [name for name, values in found.items() if np.ptp(values)]
    if not names:
        raise NotApplicable("BalanceCheck needs a column that varies, or a common level of one")
    return names, standardised(np.column_stack([found[name] for name in names]))


@dataclass(kw_only=True)
class InstrumentStrength(Diagnostic):
    """Measures how far the instrument moves the action, given the observation.

    The first-stage F statistic, with errors clustered by episode, is flagged below 10 (Staiger and
    Stock, 1997). The p-value is that of no effect on the action at all. Nothing in a log shows
    whether the instrument is valid.
    """

    needs = (column(Role.INSTRUMENT), TWO_ACTIONS, ENOUGH_EPISODES)

    def examine(self, log: Log, rng: np.random.Generator) -> Finding:
        from scipy.special import fdtrc

        instruments = standardised(matrix_of(log, Role.INSTRUMENT))
        seen = log.observations if log.spaces.states else features(log.spaces, log.observations)
        given = Given(seen, np.zeros(len(log), np.int64))
        left = given.residuals(
            np.column_stack([instruments, standardised(1.0 * log.actions[:, None])])
        )
        action = left[:, -1]
        axes, sizes, _ = np.linalg.svd(left[:, :-1], full_matrices=False)
        axes = axes[:, sizes > 1e-6 * math.sqrt(len(log))]
        count, slopes = axes.shape[1], action @ axes
        if count >= log.episodes / 2:
            raise NotApplicable(f"{log.episodes} episodes are too few for {count} instruments")
        strength, p = 0.0, 1.0
        if count and action @ action > 1e-9:
            errors = (action - axes @ slopes) / np.sqrt(np.maximum(1 - given.leverage, 1e-6))
            scores = _by_episode(log, axes * errors[:, None])
            spread = scores.T @ scores + 1e-12 * np.eye(count)
            freedom = log.episodes - count
            strength = slopes @ np.linalg.solve(spread, slopes) / count * freedom / log.episodes
            p = float(fdtrc(count, freedom, strength))
        verdict = "weak" if strength < WEAK else "strong"
        message = f"the instrument is {verdict}: its first-stage F is {strength:.3g}"
        return finding(strength < WEAK, message, p, F=float(strength))
