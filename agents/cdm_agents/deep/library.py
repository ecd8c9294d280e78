"""Calling torch and Stable-Baselines3, which load on first use."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from cdm_agents.deep.actor import Actor, Layer
from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import import_extra


def deep(module: str) -> ModuleType:
    return import_extra(module, "deep")


@contextmanager
def isolated(rng: np.random.Generator) -> Iterator[ModuleType]:
    """Torch on one thread. The library draws from the global generators, so these are seeded from
    ``rng`` and afterwards put back."""
    torch, seed = deep("torch"), int(rng.integers(2**32))
    threads, torch_state = torch.get_num_threads(), torch.get_rng_state()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        torch.set_num_threads(1)
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield torch
    finally:
        torch.set_num_threads(threads)
        torch.set_rng_state(torch_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


WITHOUT_ENV = {"env": None, "_init_setup_model": False}


def set_up(model: Any, actor: Actor, copies: int, rng: np.random.Generator) -> None:
    """Give a model that was built ``WITHOUT_ENV`` its network and buffer, on the actor's inputs."""
    spaces = actor.spaces
    model.observation_space = Box(-np.inf, np.inf, (actor.width,))
    model.action_space = Box(-1, 1, spaces.action_shape) if spaces.box else Discrete(spaces.actions)
    model.n_envs = copies
    model.set_logger(deep("stable_baselines3.common.logger").Logger(None, []))
    with isolated(rng):
        model._setup_model()


def as_array(tensor: Any) -> Array:
    return tensor.detach().double().numpy()


def linear_layers(modules: Iterable[Any]) -> list[Layer]:
    return [
        (as_array(linear.weight).T, np.zeros(1) if linear.bias is None else as_array(linear.bias))
        for linear in modules
    ]
