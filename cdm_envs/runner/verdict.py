"""What a study on simulators fitted to a user's log says of its estimators."""

import numpy as np
import pandas as pd

from cdm_envs.runner import tables
from cdm_envs.runner.results import Results

_LEVEL = 0.95


class LikeResults(Results):
    """A study's results, with whether its ranking holds from one simulator to the next."""

    @property
    def _lines(self) -> pd.DataFrame:
        """The summary at the largest size, ranked within each simulator."""
        lines = tables.at_largest_size(self.summary)
        ranked = [tables.ranked(group) for _, group in lines.groupby("env", sort=False)]
        lines = pd.concat(ranked) if ranked else lines.assign(rank="")
        return lines.assign(form=lines.env.map(self.about["like"]["forms"]))

    @property
    def ranking(self) -> pd.DataFrame:
        """Each estimator's rank, RMSE and coverage on each simulator, as text."""
        lines, found = self._lines, dict[str, tables.Line]()
        worst = lines.rmse / lines.groupby("form").rmse.transform("min")
        for method in worst.groupby(lines.method).max().sort_values().index:
            found[method] = {"method": method}
        for form, group in lines.groupby("form", sort=False):
            for line in tables.readable(group):
                shown = {f"{form}: {n}": line.get(n, "") for n in ("rank", "RMSE", "coverage")}
                found[line["method"]] |= shown
        return pd.DataFrame(list(found.values())).fillna("")

    @property
    def reversals(self) -> list[tuple[str, str]]:
        """Pairs of which each beats the other's RMSE somewhere, by two standard errors."""
        wins = self._wins()
        return sorted((a, b) for a, b in wins if a < b and (b, a) in wins)

    def _wins(self) -> set[tuple[str, str]]:
        pairs = self._lines.merge(self._lines, on="form")
        margin = 2 * np.hypot(pairs.rmse_se_x, pairs.rmse_se_y) + 1e-12
        won = pairs[pairs.rmse_y - pairs.rmse_x > margin]
        return set(zip(won.method_x, won.method_y, strict=True))

    @property
    def trusted(self) -> list[str]:
        """Those that on every simulator are unbeaten, never fail, and give intervals whose coverage
        is not two standard errors under 95%."""
        lines = self._lines
        floor = _LEVEL - 2 * np.sqrt(_LEVEL * (1 - _LEVEL) / lines.replications)
        sound = lines["rank"].isin(["1", "1="]) & (lines.coverage >= floor)
        sound &= (lines.intervals >= _LEVEL * lines.replications) & (lines.failures == 0)
        sound &= lines.assumptions_hold.fillna(True)
        counts = sound.groupby(lines.method, sort=False).sum()
        return list(counts.index[counts == len(self.about["like"]["forms"])])

    @property
    def verdict(self) -> list[str]:
        """The findings, in sentences."""
        like = self.about["like"]
        if self.reversals:
            pairs = "; ".join(f"{a} and {b}" for a, b in self.reversals)
            holds = f"The ranking does not hold. These swap places between simulators: {pairs}."
        elif len(like["forms"]) == 1:
            holds = "One simulator cannot show whether the ranking holds."
        elif self._wins():
            holds = "The ranking holds: no two estimators clearly swap places between simulators."
        else:
            holds = "These replications tell no two estimators apart."
        said = [
            holds,
            "Unbeaten on every simulator, with assumptions unbroken and intervals that cover: "
            f"{', '.join(self.trusted) or 'none'}.",
            "No log shows whether something hidden confounds it; see the confounding dial.",
        ]
        return said + [f"Not simulated: {', '.join(like['left out'])}."] * bool(like["left out"])

    def sections(self) -> dict[str, list[tables.Line]]:
        """The tables that this study adds, by caption."""
        found = {
            "How closely each simulator resembles the log": self.about["like"]["resemblance"],
            "Does the ranking hold?": self.ranking.to_dict("records"),
        }
        return {caption: lines for caption, lines in found.items() if lines}

    def __repr__(self) -> str:
        shown = [pd.DataFrame(lines).to_string(index=False) for lines in self.sections().values()]
        return "\n\n".join([*shown, "\n".join(self.verdict)])
