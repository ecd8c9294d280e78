"""Numbers, labels and dates as people type them. Where a cell has two readings, none is guessed."""

import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cdm_envs.core.cells import refuse, require_present, spelling

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "<na>", ".", "-", "?"]
_SPACES = " \u00a0\u202f\u2009"
_OTHER_MARK = {".": ",", ",": "."}
_DAY_AND_MONTH = re.compile(r"^(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d)\b")


def typed(
    frame: pd.DataFrame,
    *,
    separator: str,
    decimal: str | None,
    exact: Collection[str],
    identifiers: Collection[str],
    times: Collection[str],
    day_first: bool | None,
    notes: list[str],
) -> pd.DataFrame:
    """The frame with its text read as numbers, booleans, dates or labels of one spelling.

    Columns in ``exact`` keep their letter case and words such as NA. Cells that are not numbers
    stay as text, for ``Log.from_frame`` to name.
    """
    texts = {
        name: _stripped(column, name in exact)
        for name, column in frame.items()
        if pd.api.types.is_string_dtype(column) and column.dtype != "category"
    }
    result = {name: _identifiers(texts.pop(name)) for name in set(identifiers) & texts.keys()}
    for name in [n for n, text in texts.items() if n not in times and not _holds(text, r"\d")]:
        result[name] = _labels(texts.pop(name), name in exact, notes)
    commas = separator == ";" or any(_holds(text, ",") for text in texts.values())
    if not commas and decimal != ",":
        result |= {n: v for n, text in texts.items() if (v := _cast(text, "float64")) is not None}
    readings = {name: _readings(text) for name, text in texts.items() if name not in result}
    marks = {decimal} if decimal else _marks(readings.values()) if commas else {"."}
    for name, by_mark in readings.items():
        values = _numbers(texts[name], by_mark, marks, separator)
        if values.count() == texts[name].count():
            result[name] = values
        elif name in times and not values.count():
            result[name] = _dates(texts[name], day_first)
        else:
            labels = _labels(texts[name], name in exact, notes)
            mostly = values.count() > texts[name].count() / 2
            result[name] = values.astype(object).fillna(labels) if mostly else labels
    return frame.assign(**{name: _whole(column) for name, column in result.items()})


def _stripped(column: pd.Series, exact: bool) -> pd.Series:
    text = column.astype("string[pyarrow]").str.strip()
    signs = ["-"] if (text == "+").any() else []
    words = [] if exact else [word for word in _MISSING if word not in signs]
    return text.mask(text.str.lower().isin(["", *words]))


def _holds(text: pd.Series, pattern: str) -> bool:
    return bool(text.str.contains(pattern).any())


def _cast(text: pd.Series, kind: str) -> pd.Series | None:
    try:
        values = pa.array(text).cast(kind).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return pd.Series(values, text.index, name=text.name)


def _whole(column: pd.Series) -> pd.Series:
    whole = column.dtype == np.float64 and ((column % 1 == 0) & (column.abs() < 2**53)).all()
    return column.astype(np.int64) if whole else column


def _identifiers(text: pd.Series) -> pd.Series:
    """Whole numbers if that merges no two of them, so that they sort as numbers."""
    values = _cast(text, "int64")
    return text if values is None or values.nunique() < text.nunique() else values


def _readings(text: pd.Series) -> dict[str, pd.Series]:
    """Each cell's number if the decimal mark is a point, and if it is a comma; NaN for neither."""
    bare = text.str.replace("−", "-").str.replace(
        f"[{_SPACES}]*[$€£¥][{_SPACES}]*|^'", "", regex=True
    )
    # Accounts write a loss as (12.50) or 12.50-.
    bare = bare.str.replace(r"^\(([\d.,]+)\)$", r"-\1", regex=True)
    bare = bare.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    # A column that has per cent signs on only some cells has no one scale.
    percent = bare.dropna().str.endswith("%").all()
    bare = bare.str.rstrip(f"%{_SPACES}") if percent else bare
    readings = {}
    for mark, other in _OTHER_MARK.items():
        group = f"[{other}'’{_SPACES}]"
        digits = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+"
        fitting = bare.where(bare.str.fullmatch(rf"[+-]?({digits})([eE][+-]?\d+)?").fillna(False))
        plain = fitting.str.replace(group, "", regex=True).str.replace(",", ".")
        values = plain.astype("Float64").astype(np.float64)
        readings[mark] = values / 100 if percent else values
    return readings


def _marks(columns: Any) -> set[str]:
    """The decimal marks that some cell, in a column of numbers, can only be read with."""
    return {
        mark
        for by_mark in columns
        for mark, other in _OTHER_MARK.items()
        if (by_mark[mark].notna() & by_mark[other].isna()).any()
        and by_mark[mark].notna().mean() > 0.5
    }


def _numbers(
    text: pd.Series, by_mark: dict[str, pd.Series], marks: set[str], separator: str
) -> pd.Series:
    point, comma = by_mark["."], by_mark[","]
    if len(marks) != 1:
        doubtful = point.notna() & comma.notna() & (point != comma)
        if not marks and separator != ";":
            doubtful &= text.str.contains(",", regex=False).fillna(False).astype(bool)
        fix = "say which is the decimal mark, with --decimal . or --decimal ,"
        refuse(text, doubtful, "has either decimals or a group of thousands", fix)
    return comma.fillna(point) if marks == {","} else point.fillna(comma)


def _labels(text: pd.Series, exact: bool, notes: list[str]) -> pd.Series:
    """Each label in its commonest spelling."""
    text = text.astype(object).where(text.notna(), None)
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    usual: dict[str, Any] = {}
    same = {v: v if exact else usual.setdefault(spelling(v), v) for v in counts.index.tolist()}
    if usual and usual.keys() <= {"true", "false"}:
        return text.map({label: spelling(label) == "true" for label in same})
    if changed := [f"{label!r} as {to!r}" for label, to in same.items() if label != to]:
        notes.append(f"column {text.name!r}: read {', '.join(changed[:5])}")
    labels = text.map(same)
    counts = labels.value_counts()
    if not exact and (lone := counts.index[counts == 1].tolist()):
        notes.append(f"column {text.name!r}: check labels that appear only once: {lone[:5]}")
    return labels


def _dates(column: pd.Series, day_first: bool | None) -> pd.Series:
    """A time column's text as dates. Day or month first matters only if it alters the order."""
    require_present(column)
    codes, found = pd.factorize(column)
    texts = pd.Series(np.asarray(found, dtype=object))
    parts = texts.str.extract(_DAY_AND_MONTH).astype(float)
    readings = {}
    for first in (True, False) if day_first is None else (day_first,):
        month_first = texts.str.replace(
            _DAY_AND_MONTH, r"\2/\1/\3" if first else r"\1/\2/\3", regex=True
        )
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(month_first, format="mixed", errors="coerce", utc=True)
        readings[first] = parsed.mask(parts[int(first)] > 12)
    best, *rest = sorted(readings.values(), key=lambda parsed: parsed.isna().sum())
    refuse(
        column,
        best.isna().to_numpy()[codes],
        "is not a date like the others",
        "write it as 2024-01-31",
    )
    for other in rest:
        if other.notna().all():
            fix = "say which with --day-first or --month-first"
            moved = (best.rank() != other.rank()) & (best != other)
            refuse(column, moved.to_numpy()[codes], "may have its day or its month first", fix)
    return pd.Series(best.array.take(codes), column.index, name=column.name)
