"""The true graph, against the equations and the logs."""

import gymnasium as gym
import numpy as np
import pytest

import cdm_envs as cdm
from cdm_envs.envs.confounded.casino import GreedyCasino
from cdm_envs.envs.confounded.mdp import ConfoundedMDP
from cdm_envs.envs.dtr.course import TreatmentCourse
from cdm_envs.envs.pomdp.random import RandomPOMDP


def causes(env, effect):
    return {cause for cause, to in cdm.truth(env, cdm.Graph(as_class=False)).edges if to == effect}


def test_the_graph_marks_what_is_hidden_and_is_drawn(tmp_path):
    def hidden(env):
        return {name for name, unseen in cdm.graph(env).nodes(data="hidden") if unseen}

    assert hidden(ConfoundedMDP()) == {"confounder"}
    assert hidden(RandomPOMDP()) == {f"{when}hidden_state" for when in ("previous_", "", "next_")}
    assert hidden(TreatmentCourse(chart=False)) == {
        "harm",
        "previous",
        "next_harm",
        "next_previous",
    }
    assert not cdm.graph(ConfoundedMDP(confounding=0)).has_edge("confounder", "action")
    (axes,) = cdm.draw_graph(ConfoundedMDP(), tmp_path / "graph.svg").axes
    assert {text.get_text() for text in axes.texts} == set(cdm.graph(ConfoundedMDP()))
    assert len(axes.patches) == len(ConfoundedMDP().graph())
    assert (tmp_path / "graph.svg").stat().st_size


@pytest.mark.parametrize(
    ("name", "overlap"),
    [
        *((name, 0.5) for name in ("Interference", "Vaccination", "RideSharing", "DTR", "POMDP")),
        *((name, 0.5) for name in ("ConfoundedMDP", "ContinuousConfoundedMDP", "ConfoundedBandit")),
        ("ConfoundedSepsis", 1 / 8),
        ("MDP", 1 / 3),
        ("Tiger", 1 / 3),
    ],
)
def test_nothing_causes_a_uniform_choice(name, overlap):
    assert cdm.graph(name).pred["action"]
    confounded = {} if name in ("MDP", "Tiger") else {"confounding": 0.5}
    assert not cdm.graph(gym.make(f"cdm/{name}-v0", overlap=overlap, **confounded)).pred["action"]


def test_a_column_that_is_drawn_afresh_has_no_cause_and_one_that_is_kept_has():
    for env in ("DTR", "ContinuousConfoundedMDP"):
        assert "next_marker" in cdm.truth(env, cdm.Graph()).names
        assert not causes(env, "next_marker")
    assert causes("DTR", "next_severity") == {"severity", "marker", "action"}
    assert causes("Panel", "next_size") == {"size"}
    assert causes("POMDP", "next_observation") == {"action"}
    # This graph says nothing of the next step, in which a task's features stay as they were.
    with pytest.raises(cdm.NotApplicable, match="next_x0"):
        cdm.truth(gym.make("cdm/MultiArmedBandit-v0", features=1, horizon=2), cdm.Graph())


def test_an_unseen_intent_causes_nothing():
    assert causes(GreedyCasino(sees_intent=True), "action") == {"intent"}
    assert not causes(GreedyCasino(), "action")


def test_the_graph_of_tables_has_only_the_causes_that_they_use():
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2, 3))
    full = cdm.from_tables(moves, rewards, 0, logging_policy=[0, 1, 1])
    assert causes(full, "action") == {"state"}
    assert causes(full, "next_state") == {"state", "action"}
    assert causes(full, "reward") == {"state", "action", "next_state"}

    plain = cdm.from_tables(moves[:, [0, 0]], rewards[..., 0], 0)
    assert not causes(plain, "action")
    assert causes(plain, "next_state") == {"state"}
    assert causes(plain, "reward") == {"state", "action"}
    assert causes(cdm.from_tables(moves[[0, 0, 0]], rewards, 0), "next_state") == {"action"}
    assert causes(cdm.from_toy_text("FrozenLake-v1"), "reward") == {"next_state"}
