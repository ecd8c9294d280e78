import numpy as np
import pytest

import cdm_envs as cdm
from cdm_agents.nuisance import Covariates, LeastSquares, blocks


@pytest.mark.parametrize("name", ["direct", "aipw"])
def test_blocks_give_what_the_whole_design_does(name, monkeypatch):
    log = cdm.collect("cdm/KangSchafer-v0", 1000, seed=0)
    question = cdm.Effect(cdm.Always(1), cdm.Always(0))
    whole = cdm.method(name).estimate(log, question)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 170)
    monkeypatch.setattr(blocks, "MOST_KEPT_ROWS", 170)
    found = cdm.method(name).estimate(log, question)
    assert [found.value, found.stderr] == pytest.approx([whole.value, whole.stderr], rel=1e-5)


def test_repeated_columns_get_the_smallest_coefficients():
    rng = np.random.default_rng(0)
    design, targets = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 7)), rng.normal(size=50)
    design /= np.linalg.norm(design, axis=0)
    fit = LeastSquares(design, np.zeros(50, int), targets, 2)
    assert fit.coefficients[0] == pytest.approx(np.linalg.lstsq(design, targets)[0])
    assert not fit.coefficients[1].any()


@pytest.mark.parametrize("seed", range(5))
def test_an_empty_cell_gets_its_actions_mean_however_the_design_is_written(seed):
    rng = np.random.default_rng(seed)
    cells, actions = rng.integers(4, size=400), rng.integers(2, size=400)
    actions[cells == 3] = 0
    targets, own = 100 + cells + rng.normal(size=400), actions == 1
    mixing = np.column_stack([np.ones(4), rng.normal(size=(4, 3))])
    fit = LeastSquares(mixing[cells], actions, targets, 2)
    means = [targets[own & (cells == cell)].mean() for cell in range(3)]
    flattest = np.average(means, weights=np.bincount(cells)[:3])
    assert fit.predict(mixing)[:, 1] == pytest.approx([*means, flattest], rel=1e-5)


def test_too_many_levels_are_refused_by_name():
    x = Covariates(np.zeros((5, 2)), ("sex", "postcode"), {"sex": 2, "postcode": 30_000})
    with pytest.raises(cdm.NotApplicable, match="'postcode' has 30,000"):
        x.matrix()
