import numpy as np

import cdm_envs as cdm
from cdm_envs.cli.main import main


def test_a_quick_part_of_the_calibration_suite_covers(tmp_path):
    options = ["--envs", "NonRegularDTR,MediatorToy,NoisyObs", "--replications", "100"]
    assert main(["bench", "calibration", *options, "--workers", "0", "--out", str(tmp_path)]) == 0
    cells = cdm.Results.load(tmp_path).summary
    assert cells.method.nunique() > 15 and not cells.failures.any()
    assert (cells.intervals > 90).all()
    assert (cells.coverage > 0.95 - 3.5 * np.sqrt(0.95 * 0.05 / cells.intervals)).all()
