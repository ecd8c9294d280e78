"""Registering an environment earns it these tests."""

import warnings

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import cdm_envs as cdm
from cdm_envs.core.catalogue import catalogue
from cdm_envs.interfaces.registration import id_of

ENVIRONMENTS = catalogue()["environments"]
SETTINGS = [
    pytest.param(env_id, setting, id=f"{env_id}-{number}")
    for env_id, entry in ENVIRONMENTS.items()
    for number, setting in enumerate([{}, *entry["settings"]])
]


@pytest.mark.parametrize(("env_id", "setting"), SETTINGS)
def test_conforms(env_id, setting):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Numba cannot compile")
        cdm.check_env(gym.make(env_id, **setting))


@pytest.mark.parametrize("env_id", ENVIRONMENTS)
def test_outside_checkers_pass_without_warnings(env_id):
    sb3 = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gym.make(env_id).unwrapped)
        sb3.check_env(gym.make(env_id, render_mode="ansi").unwrapped)


@pytest.mark.parametrize("env_id", ENVIRONMENTS)
def test_is_described(env_id):
    env = gym.make(env_id)
    model = env.unwrapped.model
    assert id_of(model) == env_id
    assert model.graph() and type(model).__doc__
    assert all(field.description for field in type(model).model_fields.values())
    assert env.spec.to_json()
    assert cdm.truth(env, episodes=200).question
    if not model.spaces.box:
        with pytest.raises(cdm.InputError):
            cdm.truth(env, cdm.Value(cdm.Always(model.spaces.actions)), episodes=2)
