"""From a study's keys to scenarios that are ready to run. Every mistake is found here."""

import itertools
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from cdm_envs.core import catalogue
from cdm_envs.core.assumption import with_consequences
from cdm_envs.core.errors import InputError, NotApplicable, unknown
from cdm_envs.core.estimate import Estimate
from cdm_envs.core.log import Log
from cdm_envs.core.model import Model
from cdm_envs.core.noise import named_seed
from cdm_envs.core.question import Question
from cdm_envs.data.collect import collect, identity
from cdm_envs.data.transforms import as_transform, broken_by_transforms
from cdm_envs.interfaces.registration import model_of
from cdm_envs.runner.kinds import Kind, assumed_by, kind_of
from cdm_envs.runner.online import train_runs
from cdm_envs.runner.study import Named, Setting, Study
from cdm_envs.truth.written import as_question


@dataclass(frozen=True)
class Contender:
    """A method under the name that results give it."""

    name: str
    method: Any
    kind: Kind


class Given(NamedTuple):
    """A replication's log. Methods see only the one that does not say what made it."""

    log: Log
    with_provenance: Log


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One environment at one setting, and what is run on it."""

    name: str
    model: Model
    transforms: tuple[Any, ...]
    logged_by: Contender | None
    questions: tuple[Question, ...]
    contenders: tuple[Contender, ...]
    episodes: tuple[int, ...]
    replications: int
    seed: int
    sweep: dict[str, Any]
    """In a grid: the ``sweep`` that it is part of, the ``dial`` turned and its ``setting``."""

    def replication_seed(self, replication: int) -> int:
        return named_seed(self.seed, self.name, replication)

    def given(self, episodes: int, replication: int) -> Given:
        seed = self.replication_seed(replication)
        if self.logged_by:
            log = train_runs(self.model, self.logged_by.method, episodes, [seed]).log()
        else:
            log = collect(self.model, episodes, seed)
        for transform in self.transforms:
            log = transform(log)
        return Given(log.replace(provenance={}), log)

    def broken(
        self, method: Any, given: Given | None = None, found: Estimate | None = None
    ) -> list[str] | None:
        """What the method assumes that does not hold here; None if it does not say."""
        assumed = assumed_by(method, given.log if given else None, found)
        if assumed is None:
            return None
        damage = broken_by_transforms(given.with_provenance, method) if given else ()
        return sorted({*assumed} - with_consequences(self.model.assumptions()) | {*damage})


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _imported(given: Any) -> Any:
    """The user's own class or function, if it is named as ``module:name``."""
    if not isinstance(given, str) or ":" not in given or "/" in given:
        return given
    try:
        return pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {given}: {error}") from None


def _built(build: Any, options: dict[str, Any]) -> Any:
    if not isinstance(build, type) and not options:
        return build
    try:
        return build(**options)
    except TypeError as error:
        raise InputError(f"cannot build {build!r} with these options: {error}") from None


def _contender(entry: Named) -> Contender:
    given = _imported(entry.name)
    if isinstance(given, str):
        method, name = catalogue.method(given, **entry.options), given
    else:
        method = _built(given, entry.options)
        name = getattr(method, "__name__", type(method).__name__)
    if kind_of(method) is Kind.DIAGNOSTIC:
        raise InputError(
            f"{name} is a diagnostic, which has no truth to be scored against; "
            "run it on a log with cdm.diagnose or `cdm diagnose FILE`"
        )
    return Contender(entry.label or _with_settings(name, entry.options), method, kind_of(method))


def _contenders(entries: list[Named], key: str) -> tuple[Contender, ...]:
    found = []
    for place, entry in enumerate(entries):
        with _at(f"{key}[{place}]"):
            if entry.name in [f"{kind}s" for kind in Kind]:
                for name in catalogue.catalogue()["methods"]:
                    if f"{kind_of(catalogue.method(name))}s" == entry.name:
                        found.append(_contender(Named(name=name)))
            else:
                found.append(_contender(entry))
    _refuse_repeats("method", [contender.name for contender in found], "give each a label")
    return tuple(found)


def _described(transform: Any) -> str:
    values = {field: getattr(transform, field.name) for field in fields(transform)}
    changed = {field.name: value for field, value in values.items() if value != field.default}
    return _with_settings(type(transform).__name__, changed)


def _with_settings(name: str, settings: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{k}={v}' for k, v in settings.items())})" if settings else name


def _name(model: Model, without: str = "") -> str:
    """The id, with the parameters that differ from that id's defaults."""
    env_id, parameters = identity(model)["env"], identity(model)["parameters"]
    try:
        defaults = identity(model_of(env_id))["parameters"]
    except InputError:
        defaults = {name: field.default for name, field in type(model).model_fields.items()}
    changed = {k: v for k, v in parameters.items() if v != defaults[k] and k != without}
    return _with_settings(env_id, changed)


def _models(setting: Setting) -> Iterator[tuple[Model, dict[str, Any]]]:
    """One for each point of the grid, with its place along the grid's first dial."""
    source = _imported(setting.id)
    for values in itertools.product(*setting.grid.values()):
        parameters = setting.parameters | dict(zip(setting.grid, values, strict=True))
        model = source(**parameters) if isinstance(source, type) else model_of(source, **parameters)
        dial = next(iter(setting.grid), None)
        along = dial and {"sweep": _name(model, dial), "dial": dial, "setting": str(values[0])}
        yield model, along or {}


def _questions(given: Any, name: str, model: Model) -> tuple[Question, ...]:
    if isinstance(given, Mapping):
        given = given.get(name, given.get(identity(model)["env"]))
    listed = given if isinstance(given, list | tuple) else [given]
    asked = tuple(as_question(question, model) for question in listed)
    _refuse_repeats("question", list(map(repr, asked)), "give the policies different names")
    return asked


def _scenarios(study: Study, setting: Setting, key: str) -> Iterator[Scenario]:
    entries = setting.methods or study.methods
    if entries is None:
        raise InputError(f"{key}: no methods are given")
    contenders = _contenders(entries, f"{key}.methods" if setting.methods else "methods")
    with _at(key):
        transforms = tuple(map(as_transform, setting.transforms))
        agent = _contender(setting.logged_by) if setting.logged_by else None
        suffix = "".join(f", {_described(transform)}" for transform in transforms)
        suffix += f", logged by {agent.name}" if agent else ""
        for model, sweep in _models(setting):
            name = _name(model) + suffix
            if setting.label:
                name = _with_settings(setting.label, {k: getattr(model, k) for k in setting.grid})
            yield Scenario(
                name=name,
                model=model,
                transforms=transforms,
                logged_by=agent,
                questions=_questions(setting.questions or study.questions, name, model),
                contenders=contenders,
                episodes=tuple(sorted(set(setting.episodes or study.episodes))),
                replications=setting.replications or study.replications,
                seed=study.seed,
                sweep=sweep and sweep | {"sweep": sweep["sweep"] + suffix},
            )


def _only_valid(scenario: Scenario) -> Scenario:
    """Without the methods whose needs are unmet or whose assumptions are broken."""
    given = scenario.given(scenario.episodes[0], 0)

    def is_valid(method: Any) -> bool:
        try:
            getattr(method, "check", bool)(given.log)
            return not scenario.broken(method, given)
        except NotApplicable:
            return False

    kept = [c for c in scenario.contenders if c.kind is Kind.AGENT or is_valid(c.method)]
    return replace(scenario, contenders=tuple(kept))


def plan(study: Study) -> list[Scenario]:
    everything = [Setting(id=env_id) for env_id in catalogue.catalogue()["environments"]]
    scenarios = [
        scenario
        for place, given in enumerate(study.envs)
        for setting in (everything if isinstance(given.id, str) and given.id == "all" else [given])
        for scenario in _scenarios(
            study, given.model_copy(update={"id": setting.id}), f"envs[{place}]"
        )
    ]
    cells = [(s.name, repr(question)) for s in scenarios for question in s.questions]
    _refuse_repeats("environment and question", cells, "list it once")
    if isinstance(study.questions, Mapping):
        names = {name for s in scenarios for name in (s.name, identity(s.model)["env"])}
        for name in study.questions.keys() - names:
            raise unknown("environment in questions", name, names)
    return list(map(_only_valid, scenarios)) if study.only_where_assumptions_hold else scenarios


def _refuse_repeats(what: str, names: list[Any], remedy: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"the {what} {name!r} appears twice; {remedy}")
        seen.add(name)
