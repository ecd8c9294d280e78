"""A log from the user's own wide table. pandas is imported only once there is a table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import InputError
from cdm_envs.core.from_frame import Columns, check_table, from_frame, names
from cdm_envs.core.role import LOGGED_ROLES

if TYPE_CHECKING:
    import pandas as pd

    from cdm_envs.core.log import Log


def from_wide(
    frame: "pd.DataFrame",
    *,
    action: Sequence[str],
    reward: str | Sequence[str | None],
    state: Columns | Sequence[Columns] = (),
    repeated: Mapping[str, Sequence[str]] | None = None,
    propensity: Sequence[str] = (),
    episode: str | None = None,
    ragged: bool = False,
    categorical: Columns = (),
    keep_missing: Columns = (),
    **options: Any,
) -> "Log":
    """A log from a wide table: one row an episode, such as a patient, and columns by stage.

    Args:
        frame: The table. Errors name rows by its index.
        action: One column for each stage.
        reward: The final outcome, or one column (or None) for each stage.
        state: A list for each stage, of the columns that become known just before its action; or
            one flat list, known from the start. A column stays in the state from its stage on,
            and before that is 0, or its first level.
        repeated: Variables measured at every stage: each one's name, and its columns by stage.
        propensity: One column for each stage.
        episode: Names each row, which must be the only one with that name.
        ragged: Whether blank actions after the first stage mean that the episode had ended.
        categorical, keep_missing: As in ``from_frame``, naming columns of this table.
        options: Others of ``from_frame``. Its roles name variables of ``state`` or ``repeated``.
    """
    import pandas as pd

    from cdm_envs.core import cells

    check_table(frame)
    action, repeated = names(action), dict(repeated or {})
    stages, declared, kept = len(action), names(categorical), names(keep_missing)
    rewards = [*[None] * (stages - 1), reward] if isinstance(reward, str) else list(reward)
    known = _by_stage(state, stages)
    listed: dict[str, Sequence[Any]] = {"reward": rewards, "state": known, **repeated}
    for what, columns in (listed | {"propensity": propensity or action}).items():
        if len(columns) != stages or isinstance(columns, str):
            raise InputError(f"{what} needs one entry for each of the {stages} stages")
    variables: dict[str, Sequence[str | None]] = {}
    for stage, group in enumerate(known):
        for name in group:
            variables.setdefault(name, [*[None] * stage, *[name] * (stages - stage)])
    variables |= repeated
    for stage, group in enumerate(zip(*variables.values(), strict=True)):
        for name in set(group) & {*action[stage:], *rewards[stage:]} - {None}:
            raise InputError(f"column {name!r} is not yet known before stage {stage + 1}")
    present = _present(frame, action, ragged)

    def stacked(columns: Sequence[str | None], kind: str) -> pd.Series:
        """One variable's cells, stage after stage, checked where the user can find them."""
        parts = {}
        for stage, name in enumerate(columns):
            if name is None:
                continue
            parts[stage] = part = cells.column_of(frame, name)[present[stage]]
            if name not in kept:
                cells.require_present(part, can_be_kept=kind in ("state", "reward"))
            if kind == "propensity":
                cells.propensities(part, density=True)
            if kind == "action" and "actions" not in options:
                cells.holds_numbers(part, "list the actions in actions=")
            if kind == "reward" or (kind == "state" and not cells.levels(part, name in declared)):
                parts[stage] = pd.Series(cells.numbers(part), part.index)
        blank = 0.0
        if kind == "state" and parts and (first := min(parts)):
            blank = (*cells.levels(parts[first], columns[first] in declared), 0.0)[0]
        filled = [parts.get(s, pd.Series(blank, frame.index[present[s]])) for s in range(stages)]
        return pd.concat(filled, ignore_index=True)

    stage_of, row_of = np.nonzero(present)
    long = {name: stacked(columns, "state") for name, columns in variables.items()}
    if isinstance(reward, str):
        outcome = stacked([reward, *[None] * (stages - 1)], "reward").to_numpy()[: len(frame)]
        earned = np.where(stage_of == present.sum(0)[row_of] - 1, outcome[row_of], 0.0)
    else:
        earned = stacked(rewards, "reward").to_numpy()
    ids = row_of
    if episode is not None:
        column = cells.column_of(frame, episode)
        cells.require_present(column)
        cells.refuse(column, column.duplicated(), "is repeated, but a wide table has a row each")
        ids = column.to_numpy()[row_of]
    # Joined names show the user's own columns in any later error.
    acted, chance = "/".join(map(str, action)), "/".join(propensity) or None
    own = {"episode": ids, "t": stage_of, "reward": earned, acted: stacked(action, "action")}
    if chance:
        own[chance] = stacked(propensity, "propensity")
    for name in own.keys() & long.keys():
        raise InputError(f"rename the covariate {name!r}: every log has a column of that name")
    roles = {n for key, value in options.items() if key in LOGGED_ROLES for n in names(value)}

    def marked(chosen: Sequence[str], among: Mapping[str, Sequence[Any]]) -> list[str]:
        return [name for name, columns in among.items() if {name, *columns} & set(chosen)]

    return from_frame(
        pd.DataFrame(long | own).set_axis(frame.index[row_of]),
        action=acted,
        reward="reward",
        state=[name for name in variables if name not in roles],
        episode="episode",
        time="t",
        propensity=chance,
        categorical=["episode", *marked(declared, variables)],
        keep_missing=marked(kept, {**variables, "reward": rewards}),
        **options,
    )


def _by_stage(state: Any, stages: int) -> list[tuple[str, ...]]:
    if isinstance(state, str) or all(isinstance(item, str) for item in state):
        return [names(state), *[()] * (stages - 1)]
    return [names(group) for group in state]


def _present(frame: "pd.DataFrame", action: Sequence[str], ragged: bool) -> Array:
    """``[stage, row]``: whether the episode reached that stage."""
    from cdm_envs.core import cells

    columns = [cells.column_of(frame, name) for name in action]
    acted = np.array([column.notna() for column in columns])
    for stage, column in enumerate(columns):
        needed = acted[stage:].any(0) | (stage == 0)
        cells.refuse(column, needed & ~acted[stage], "is missing")
        if not ragged:
            cells.refuse(
                column, ~acted[stage], "is missing", "if the episode had ended, use ragged="
            )
    return acted
