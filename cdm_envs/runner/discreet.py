"""Keeping a user's rows out of what a study on simulators fitted to them writes."""

import dataclasses
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cdm_envs.core.errors import InputError, MissingExtra, NotApplicable
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.question import Question
from cdm_envs.runner.kinds import assumed_by


@dataclass(repr=False)
class Discreet:
    """An estimator whose messages can quote no cell, since a cell is a number or a level."""

    method: Any
    levels: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        ours = type(self.method).__module__.startswith("cdm_agents")
        return repr(self.method) if ours else "an estimator of the user's own"

    @property
    def assumes(self) -> Any:
        return getattr(self.method, "assumes", None)

    def assumptions(self, log: Log) -> Any:
        return assumed_by(self.method, log)

    def estimate(self, log: Log, question: Question) -> Any:
        try:
            found = getattr(self.method, "estimate", self.method)(log, question)
        except MissingExtra:
            raise
        except InputError as error:
            kind = NotApplicable if isinstance(error, NotApplicable) else InputError
            raise kind(self._scrubbed(str(error))) from None
        except (Exception, SystemExit) as error:
            name = type(error).__name__
            raise RuntimeError(f"it raised {name}, whose message may quote your rows") from None
        if not isinstance(found, Estimate):
            return _numbers(found)
        why = found.diagnostics.get("no interval")
        kept = {"no interval": self._scrubbed(str(why))} if why else {}
        return dataclasses.replace(found, diagnostics=kept)

    def _scrubbed(self, message: str) -> str:
        for level in sorted(filter(None, self.levels), key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(level)}(?!\w)", "…", message)
        return re.sub(r"\d+(?:[.,]\d+)*", "#", message)


def _numbers(result: Any) -> Any:
    try:
        return None if result is None else np.asarray(result, np.float64)
    except (TypeError, ValueError):
        # NumPy's message would quote the result. The runner says what it should have been.
        return None
