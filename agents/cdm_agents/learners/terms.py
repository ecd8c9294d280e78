"""Linear terms with names, and the rules made of them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from cdm_agents.learners.policy import Rule
from cdm_agents.nuisance import Covariates, Formula
from cdm_agents.nuisance.basis import independent_columns
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, NotApplicable
from cdm_envs.core.spaces import Spaces

MOST_COEFFICIENTS = 2000


class LinearTerms:
    """An intercept and the terms asked for, less those that repeat others on these rows.

    The design is orthonormal, and ``written`` turns its coefficients into those of the terms.
    """

    def __init__(self, spec: Any, x: Covariates, spaces: Spaces) -> None:
        if not isinstance(spec, str | list | tuple):
            raise InputError(f"a linear model is 'linear' or terms, not {type(spec).__name__}")
        require_few(sum(x.levels.values()) if spec == "linear" else 0)
        self.formula = Formula(spec, x)
        if self.formula.names_action:
            raise InputError("leave 'action' out: terms that it multiplies go in the contrast")
        centred = self.formula(x)
        gram = centred.T @ centred / len(x)
        # What centring leaves of a constant column is rounding error.
        gram[np.diag_indices_from(gram)] *= gram.diagonal() > 1e-20 * self.formula.centre**2
        self.kept = independent_columns(gram)
        self.whitener = np.linalg.inv(np.linalg.cholesky(gram[np.ix_(self.kept, self.kept)])).T
        self.written = self.whitener.copy()
        self.written[0] -= self.formula.centre[self.kept] @ self.whitener
        names = _names(self.formula, x, spaces)
        self.names = [names[j] for j in self.kept]

    def __call__(self, x: Covariates) -> Array:
        return self.formula(x)[:, self.kept] @ self.whitener


def require_few(coefficients: int) -> None:
    if coefficients > MOST_COEFFICIENTS:
        raise NotApplicable(
            f"a linear model can have {MOST_COEFFICIENTS:,} coefficients, not {coefficients:,}"
        )


def level_names(name: str, x: Covariates, spaces: Spaces) -> list[Any]:
    return list(spaces.categories.get(name, range(x.levels[name])))


def _names(formula: Formula, x: Covariates, spaces: Spaces) -> list[str]:
    def spelled(name: str, power: int) -> list[str]:
        if name in x.levels:
            codes = range(1, x.levels[name]) if power else formula.levels[name]
            levels = level_names(name, x, spaces)
            return [f"{name}[{levels[int(code)]}]" for code in codes]
        if power == 0:
            return [f"{name}[{level:g}]" for level in formula.levels[name]]
        return [name if power == 1 else f"{name}^{power}"]

    terms = formula.terms + [[(name, 1)] for name in x.names if formula.linear]
    products = (itertools.product(*(spelled(*factor) for factor in term)) for term in terms)
    return [":".join(factors) or "1" for term in products for factors in term]


@dataclass
class LinearRule(Rule):
    """The action with the highest score."""

    terms: LinearTerms
    scores: Array
    """``[columns, actions]`` coefficients on the design."""
    taken: Array

    def __call__(self, spaces: Spaces, observations: Array) -> Array:
        design = self.terms(Covariates.of(spaces, observations))
        return self.taken[(design @ self.scores).argmax(axis=1)]

    def lines(self, spaces: Spaces) -> list[str]:
        first, *others = (repr(spaces.label(action)) for action in self.taken.tolist())
        contrasts = (self.terms.written @ (self.scores[:, 1:] - self.scores[:, :1])).T
        sums = [self._sum(contrast) for contrast in contrasts]
        if len(others) < 2:
            return [
                *(f"if {s} > 0: take {others[0]}" for s in sums),
                "else: " * len(sums) + f"take {first}",
            ]
        scored = zip([first, *others], ["0", *sums], strict=True)
        return ["take the highest of", *(f"  {action}: {score}" for action, score in scored)]

    def _sum(self, coefficients: Array) -> str:
        pairs = zip(coefficients[1:], self.terms.names[1:], strict=True)
        rest = "".join(f" {'-' if c < 0 else '+'} {abs(c):.4g} {name}" for c, name in pairs)
        return f"{coefficients[0]:.4g}{rest}"
