from pathlib import Path

import pytest
import yaml

import cdm_agents
import cdm_envs as cdm
from cdm_envs.core.catalogue import catalogue
from cdm_envs.runner.plan import plan
from cdm_envs.runner.study import read_study


def test_no_name_is_listed_twice():
    for _, section in yaml.compose((Path(__file__).parents[2] / "registry.yaml").read_text()).value:
        names = [key.value for key, _ in section.value]
        assert len(names) == len(set(names))


@pytest.mark.parametrize("name", catalogue()["methods"])
def test_every_method_is_importable_by_its_class_name(name):
    kind = type(cdm.method(name))
    assert getattr(cdm_agents, kind.__name__) is kind and kind.__doc__


def test_options_that_arrive_as_text_are_converted_or_refused():
    built = cdm.method("wpdis", weighted="no", level="9e-1")
    assert built.weighted is False and built.level == 0.9
    for option, wanted in (("weighted", "true or false"), ("level", "a number")):
        with pytest.raises(cdm.InputError, match=f"{option} must be {wanted}, not 'high'"):
            cdm.method("pdis", **{option: "high"})


@pytest.mark.parametrize("suite", catalogue()["suites"])
def test_every_suite_can_be_planned(suite):
    study = read_study(suite).model_copy(update={"only_where_assumptions_hold": False})
    assert all(scenario.contenders for scenario in plan(study))
