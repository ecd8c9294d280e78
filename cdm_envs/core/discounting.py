"""How far ahead a discounted sum needs to look."""

import math
from typing import Any


def steps_that_matter(gamma: float, horizon: Any, negligible: float = 1e-14) -> int:
    """The horizon, or the step whose discount is ``negligible``: by default, lost in rounding."""
    if gamma == 1:
        return horizon
    return min(horizon, math.ceil(math.log(negligible) / math.log(gamma)) if gamma else 1)
