"""Counter-based randomness: a draw is a pure function of a key and a slot.

That is what keeps noise apart from actions. Whatever a policy does, slot 3 of step 7 of episode 12
holds the same number, so episodes can be replayed, chunked and run in any order. The generator is
SplitMix64 (Steele, Lea and Flood, 2014); normals use the ziggurat of Marsaglia and Tsang (2000).
"""

import hashlib
import math

import numpy as np
from numba import njit
from numba.extending import register_jitable

from cdm_envs.core.arrays import Array
from cdm_envs.core.errors import whole_number

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FORK, _UNIFORM, _NORMAL = 1, 2, 3
_LAYERS = 256
_TAIL = 3.6541528853610088
_LAYER_AREA = 0.004928673233974655


def _ziggurat_edges() -> Array:
    edges = [_LAYER_AREA / math.exp(-0.5 * _TAIL**2), _TAIL]
    for _ in range(_LAYERS - 2):
        height = _LAYER_AREA / edges[-1] + math.exp(-0.5 * edges[-1] ** 2)
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


# Unlike njit, this compiles once, and not again for each constant that it is called with.
@register_jitable(forceinline=True)
def _bits(key: int, slot: int, kind: int) -> np.uint64:
    z = np.uint64(key) + np.uint64(4 * slot + kind) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@njit(cache=True, forceinline=True)
def fork(noise: int, slot: int) -> int:
    """An independent key, with slots of its own."""
    return np.int64(_bits(noise, slot, _FORK))  # type: ignore[return-value]


@njit(cache=True, forceinline=True)
def uniform(noise: int, slot: int) -> float:
    """The draw from [0, 1) in this slot."""
    return np.int64(_bits(noise, slot, _UNIFORM) >> np.uint64(11)) * 2.0**-53


@register_jitable(forceinline=True)
def _candidate(bits: np.uint64) -> tuple[np.uint64, float]:
    layer = bits & np.uint64(_LAYERS - 1)
    return layer, (np.int64(bits) >> 11) * 2.0**-52 * _EDGES[layer]


@njit(cache=True, error_model="numpy")
def _normal_at_an_edge(bits: np.uint64) -> float:
    while True:
        layer, x = _candidate(bits)
        key = np.int64(bits)
        if abs(x) < _EDGES[layer + np.uint64(1)]:
            return x
        if layer == 0:
            slot = 0
            while True:
                excess = -math.log1p(-uniform(key, slot)) / _TAIL
                if -2 * math.log1p(-uniform(key, slot + 1)) > excess**2:
                    return math.copysign(_TAIL + excess, x)
                slot += 2
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + np.uint64(1)]
        if low + uniform(key, 0) * (high - low) < math.exp(-0.5 * x * x):
            return x
        bits = _bits(key, 0, _NORMAL)


@njit(cache=True, forceinline=True)
def normal(noise: int, slot: int) -> float:
    """The standard normal draw in this slot, independent of the slot's uniform one."""
    bits = _bits(noise, slot, _NORMAL)
    layer, x = _candidate(bits)
    return x if abs(x) < _EDGES[layer + np.uint64(1)] else _normal_at_an_edge(bits)


def key_from(generator: np.random.Generator) -> int:
    """A key drawn from a NumPy generator."""
    return int(generator.integers(2**63))


def seed_key(seed: int) -> int:
    """The key of a user's seed; the same one that ``env.reset(seed=seed)`` arrives at."""
    return key_from(np.random.default_rng(whole_number("seed", seed, 0)))


def named_seed(*names: object) -> int:
    """A seed that depends on these names alone, in any process."""
    digest = hashlib.sha256("\0".join(map(str, names)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
