"""One column of a user's table, as numbers or as levels. A bad cell is named by row and column."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError, unknown
from cdm_envs.core.spaces import ActionBox

MOST_GUESSED_LEVELS = 200
MOST_GUESSED_ACTIONS = 1000
_FEW = 20
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def refuse(column: pd.Series, bad: Any, fault: str, fix: str = "") -> None:
    """Name the first row at which ``bad`` holds, if there is one."""
    found = np.flatnonzero(bad)
    if len(found):
        value = column.iloc[found[:1]].tolist()[0]
        cell = "the value" if pd.isna(value) else repr(value)
        others = f" (the first of {len(found):,} such rows)" if len(found) > 1 else ""
        place = f"row {column.index[found[0]]}, column {column.name!r}"
        raise InputError(f"{place}: {cell} {fault}{others}{fix and '; '}{fix}")


def column_of(frame: pd.DataFrame, name: Any) -> pd.Series:
    if name not in frame.columns:
        raise unknown("column", name, frame.columns)
    if isinstance(frame[name], pd.DataFrame):
        raise InputError(f"the table has more than one column named {name!r}")
    return frame[name]


def require_present(column: pd.Series, can_be_kept: bool = False) -> None:
    missing = column.isna()
    if pd.api.types.is_string_dtype(column.dtype):
        missing |= column.isin(["", " "])
    kept = ", or name the column in keep_missing= for a method that handles missing values"
    refuse(column, missing, "is missing", f"fill it in or remove the row{kept * can_be_kept}")


def _parsed(column: pd.Series) -> Array:
    """NaN for whatever is not a number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, copy=True, na_value=np.nan)
    codes, found = pd.factorize(column)
    cells = pd.Series(np.asarray(found, dtype=object), dtype=object)
    values = pd.to_numeric(cells, errors="coerce")
    if values.isna().all():
        values = cells.map(spelling).map(_TRUTHS)
    return np.append(values.to_numpy(np.float64, na_value=np.nan), np.nan)[codes]


def numbers(column: pd.Series) -> Array:
    """The column's finite numbers, with NaN where a value is missing."""
    values = _parsed(column)
    refuse(column, ~np.isfinite(values) & column.notna(), "is not a finite number")
    return values


def propensities(column: pd.Series, density: bool) -> Array:
    values = numbers(column)
    if density:
        refuse(column, values <= 0, "is not a density above 0")
    else:
        refuse(column, (values <= 0) | (values > 1), "is not a propensity in (0, 1]")
    return values


def is_whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def holds_numbers(column: pd.Series, fix: str) -> bool:
    """Whether the column is numeric. Text among what is mostly numbers is refused."""
    if pd.api.types.is_numeric_dtype(column):
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "mM":
        refuse(column, column.notna(), "is a date or a duration", "turn it into a number")
    counts = column.value_counts()
    numeric = pd.to_numeric(pd.Series(counts.index, dtype=object), errors="coerce").notna()
    if numeric.all():
        return True
    if numeric.mean() > 0.5 or np.average(numeric, weights=counts) > 0.5:
        text = column.isin(counts.index[~numeric.to_numpy()])
        refuse(column, text, "is text in a column of numbers", f"correct it, or {fix}")
    return False


def spelling(value: Any) -> str:
    """A label apart from its case, spacing, forms of letters and invisible characters."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split())
    if not text.isprintable():
        text = "".join(c for c in text if unicodedata.category(c) not in ("Cc", "Cf")).strip()
    return text.casefold().removesuffix(".")


def require_one_spelling(column: pd.Series, fix: str) -> None:
    if pd.api.types.is_string_dtype(column.dtype):
        first: dict[str, Any] = {}
        for value in column.value_counts().index.tolist():
            if (usual := first.setdefault(spelling(value), value)) != value:
                fault = f"differs from {usual!r} only in how it is typed"
                refuse(column, column == value, fault, f"spell them alike, or {fix}")


def distinct(column: pd.Series) -> tuple[Any, ...]:
    """The values that appear, in an order that does not depend on the rows' or on letter case."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return tuple(column.cat.remove_unused_categories().cat.categories.tolist())
    values = column.dropna().unique().tolist()
    if any(isinstance(value, str) for value in values):
        return tuple(sorted(values, key=lambda value: (spelling(value), repr(value))))
    return tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in sorted(values))


def levels(column: pd.Series, declared: bool) -> tuple[Any, ...]:
    """A categorical column's levels; none for a numeric one."""
    if declared:
        return distinct(column)
    fix = "name the column in categorical= if these are its levels"
    if holds_numbers(column, fix):
        return ()
    count = column.nunique()
    if count > min(MOST_GUESSED_LEVELS, max(_FEW, len(column) / 2)):
        example = column.dropna().iloc[0]
        raise InputError(
            f"column {column.name!r} has {count:,} different values such as {example!r} in "
            f"{len(column):,} rows, like an identifier; leave it out, or {fix}"
        )
    require_one_spelling(column, fix)
    return distinct(column)


def coded(column: pd.Series, among: Sequence[Any] | None) -> Array:
    """Positions among the levels, or the numbers themselves if there are no levels."""
    if not among:
        return numbers(column)
    codes, values = pd.factorize(column)
    place = {level: position for position, level in enumerate(among)}
    places = np.array([*(place.get(value, -1) for value in values.tolist()), np.nan])[codes]
    refuse(column, places < 0, f"is not among {list(among)}")
    return places


def actions_in(
    columns: list[pd.Series], declared: Sequence[Any] | ActionBox | None
) -> tuple[tuple[Any, ...] | ActionBox, Array]:
    """The labels and each row's index among them, or the box and each row's point in it."""
    column, fix = columns[0], "list the actions in actions="
    if declared is None and len(columns) == 1:
        if not holds_numbers(column, fix):
            require_one_spelling(column, fix)
        elif not pd.api.types.is_bool_dtype(column):
            column = pd.Series(numbers(column), column.index, name=column.name)
        count = column.nunique()
        many = count > min(MOST_GUESSED_ACTIONS, max(_FEW, len(column) / 10))
        if not (many and column.dtype.kind == "f" and not is_whole(column.to_numpy())):
            if count > MOST_GUESSED_ACTIONS:
                raise InputError(
                    f"column {column.name!r} has {count:,} different actions; {fix}, "
                    "or give their range there if the action is continuous"
                )
            declared = distinct(column)
    if declared is None or isinstance(declared, ActionBox):
        return _in_box(columns, declared)
    if len(columns) > 1 or len(set(declared)) < len(declared) or not len(declared):
        raise InputError("actions= must list the different values of one action column")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in declared)
    return labels, coded(column, labels).astype(np.int64)


def _in_box(columns: list[pd.Series], box: ActionBox | None) -> tuple[ActionBox, Array]:
    points = np.column_stack([numbers(column) for column in columns])
    box = box or ActionBox(tuple(points.min(0).tolist()), tuple(points.max(0).tolist()))
    low, high = (tuple(np.ravel(bound).tolist()) for bound in (box.low, box.high))
    if not len(low) == len(high) == len(columns):
        raise InputError(f"the box needs a low and a high for each of {len(columns)} columns")
    for column, values, least, most in zip(columns, points.T, low, high, strict=True):
        refuse(column, (values < least) | (values > most), f"is outside [{least}, {most}]")
        refuse(column, box.integer & (values % 1 != 0), "is not a whole number")
    return ActionBox(low, high, box.integer), points.astype(np.int64 if box.integer else float)
