"""Binary draws, for equations."""

from cdm_envs.core.noise import uniform


def coin(noise: int, slot: int, chance: float) -> int:
    return 1 if uniform(noise, slot) < chance else 0


def reading(noise: int, slot: int, of: float, chance: float) -> float:
    """A binary variable that equals another with this chance."""
    return coin(noise, slot, chance if of else 1 - chance)


def toss(noise: int, chance: float) -> tuple[int, float]:
    """Action 1 with this chance and otherwise action 0, and the probability of the one drawn."""
    action = coin(noise, 0, chance)
    return action, action * chance + (1 - action) * (1 - chance)


def clipped(chance: float, overlap: float) -> float:
    """The nearest chance that leaves each of two actions ``overlap``."""
    return min(max(chance, overlap), 1 - overlap)
