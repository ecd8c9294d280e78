import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm

BANDIT = "cdm/ContextualBandit-v0"


def run(envs=BANDIT, methods=("ipw",), **options):
    defaults = {"episodes": 200, "replications": 4, "workers": 0, "progress": False}
    return cdm.benchmark(envs=envs, methods=methods, **defaults | options)


def results_of(results, method):
    rows = results.rows[results.rows.method == method]
    return rows.drop(columns="seconds").reset_index(drop=True)


def test_order_workers_and_added_methods_change_no_row():
    alone = run(methods=["ipw", "linucb", "batch-q"], replications=3)
    crowded = run(["cdm/MDP-v0", gym.make(BANDIT)], ["batch-q", "linucb", "aipw", "ipw"], workers=2)
    crowded.rows = crowded.rows[(crowded.rows.env == BANDIT) & (crowded.rows.replication < 3)]
    for method in ("ipw", "linucb", "batch-q"):
        assert (results_of(alone, method).status == "ok").all()
        pd.testing.assert_frame_equal(results_of(alone, method), results_of(crowded, method))


def test_the_summary_is_a_plain_computation_on_the_rows():
    results = run(replications=40)
    rows, line = results.rows, results.summary.iloc[0]
    errors = rows.estimate - cdm.truth(BANDIT).value
    assert line.bias == pytest.approx(errors.mean())
    assert line.bias_se == pytest.approx(errors.sem())
    assert line.rmse == pytest.approx(np.sqrt((errors**2).mean()))
    assert line.coverage == rows.truth.between(rows.lower, rows.upper).mean()
    assert line.width == pytest.approx((rows.upper - rows.lower).mean())
    assert rows.estimate.nunique() == 40 and line.assumptions_hold


class Stubborn:
    def act(self, seen):
        return np.zeros(len(seen), int)

    def update(self, step):
        pass


def test_users_own_methods_go_in_unregistered():
    def mean_return(log, question):
        assert not log.provenance
        return log.returns().mean()

    def always_first(log):
        return cdm.Always(0)

    def explodes(log, question):
        raise ZeroDivisionError("no data")

    results = run("cdm/MDP-v0", [explodes, mean_return, always_first, Stubborn(), "linucb"])
    by_method = dict(list(results.rows.groupby("method")))
    shortfall = (
        cdm.truth("MDP", "OptimalValue()").value - cdm.truth("MDP", "Value(Always(0))").value
    )
    assert (by_method["explodes"].reason == "ZeroDivisionError: no data").all()
    assert (by_method["explodes"].status == "failed").all()
    assert by_method["mean_return"].estimate.notna().all()
    assert by_method["mean_return"].assumptions_hold.isna().all()
    assert by_method["always_first"].regret.tolist() == pytest.approx([shortfall] * 4)
    assert by_method["Stubborn"].regret.mean() == pytest.approx(200 * shortfall, rel=0.1)
    assert (by_method["linucb"].status == "skipped").all()
    assert "linucb" not in results.summary.method.tolist()


def test_a_broken_assumption_runs_and_is_labelled():
    envs = [gym.make("cdm/ConfoundedMDP-v0", confounding=dial) for dial in (0.0, 1.0)]
    summary = run(envs, ["fqe"]).summary
    assert summary.env.tolist() == ["cdm/ConfoundedMDP-v0(confounding=0.0)", "cdm/ConfoundedMDP-v0"]
    assert summary.assumptions_hold.tolist() == [True, False]
    assert summary.broken.tolist() == ["", "unconfounded"]


def test_damaged_records_are_labelled_or_refused():
    blurred, gapped = cdm.MeasurementError(sd=1.0), {"kind": "Missing"}
    results = run([{"id": BANDIT, "transforms": [t]} for t in (blurred, gapped)], ["direct"])
    assert results.summary.env.tolist() == [f"{BANDIT}, MeasurementError(sd=1.0)"]
    assert results.summary.broken.tolist() == [cdm.Assumption.EXACTLY_MEASURED]
    assert "missing values" in results.problems.reason.item()


def test_questions_and_sizes_can_be_chosen():
    questions = [cdm.Value(cdm.Always(a)) for a in (2, 3)]
    summary = run(questions=questions, episodes=[100, 400]).summary
    assert summary.episodes.tolist() == [100, 400, 100, 400]
    assert summary.truth.tolist()[::2] == [cdm.truth(BANDIT, q).value for q in questions]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"envs": "cdm/ContextualBandt-v0"}, f"nearest is '{BANDIT}'"),
        ({"methods": ["aipww"]}, "nearest is 'aipw'"),
        ({"methods": ["ipw", "ipw"]}, "twice"),
        ({"methods": [3]}, "not a method"),
        ({"episodes": 0}, "episodes"),
        ({"replications": 1.5}, "replications"),
        ({"questions": {"cdm/MDP-v0": "Value(Uniform())"}}, "questions"),
    ],
)
def test_mistakes_are_named_before_any_work(options, message):
    with pytest.raises(cdm.InputError, match=message):
        run(**options)


def test_saved_results_are_self_contained_and_keep_names_as_text(tmp_path):
    name = "=1+1 <script>alert(1)</script> $x^$"
    results = run(methods={name: "ipw", "_agent": "linucb"})
    results.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert page.count("<svg") >= 2 and not re.search(r"(src|href)=\"(?!#|data:)", page)
    assert pd.read_csv(tmp_path / "summary.csv").method[0] == f"'{name}"
    loaded = cdm.Results.load(tmp_path)
    assert loaded.summary.equals(results.summary) and loaded.about == results.about
    with pytest.raises(FileExistsError):
        results.save(tmp_path)


def test_a_method_is_not_told_what_made_the_log_when_asked_its_assumptions():
    class Curious:
        def estimate(self, log, question):
            return 0.0

        def assumptions(self, log):
            return set(log.provenance)

    assert run(methods=Curious()).rows.assumptions_hold.all()
