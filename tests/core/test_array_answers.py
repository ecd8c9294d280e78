import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm
from cdm_envs.core.spaces import Spaces
from cdm_envs.interfaces.registration import model_of
from cdm_envs.truth.written import as_question


def test_the_mean_of_many_columns_is_that_of_each():
    terms = np.random.default_rng(0).normal(size=(50, 20))
    many, one = cdm.Estimate.mean_of(terms), cdm.Estimate.mean_of(terms[:, 3])
    found = many.value[3], many.stderr[3], many.lower[3], many.upper[3]
    assert found == pytest.approx((one.value, one.stderr, *one.interval))
    assert "20 values, 95% intervals" in repr(many)
    assert "2×2 values, exact" in repr(cdm.Estimate.solved(np.eye(2)))
    assert cdm.Estimate.without_interval([1, 2], "why").lower.shape == (2,)


def test_a_written_count_of_states_is_drawn_from_the_model():
    model = model_of("cdm/ContextualBandit-v0")
    few = as_question("ConditionalEffect(Always(1), Always(0), 20)", model)
    many = as_question("ConditionalEffect(Always(1), Always(0), states=200)", model)
    assert repr(many) == "ConditionalEffect(Always(1), Always(0), <200×5 array>)"
    assert np.array_equal(few.states, many.states[:20])
    assert many.distance([0, 0], [1, 7]) == 5
    with pytest.raises(cdm.InputError, match="nearest is 'EffectOnTreated'"):
        as_question("EffectOnTreatd()", model)


def test_states_are_read_by_name_and_checked():
    spaces = Spaces(("age", "sex"), 2, categories={"sex": ("f", "m")})
    table = pd.DataFrame({"sex": ["m"], "age": [30]})
    assert cdm.StateValues(states=table).observations(spaces).tolist() == [[30, 1]]
    for bad in (3, [[1, np.nan]], [[1, 2, 3]], [[30, 2]], [], table[["age"]], table[:0]):
        with pytest.raises(cdm.InputError, match="states"):
            cdm.StateValues(states=bad).observations(spaces)
    finite = Spaces(("state",), 2, states=6, factors={"sick": 2, "stage": 3})
    for states in (pd.DataFrame({"stage": [2, 0], "sick": [0, 1]}), [2, 3], [[2], [3]]):
        assert cdm.StateValues(states=states).observations(finite).tolist() == [2, 3]
