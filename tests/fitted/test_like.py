import re

import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm
from cdm_envs.cli.main import main
from cdm_envs.runner import figures
from cdm_envs.runner.verdict import LikeResults

COLUMNS = {"action": "drug", "reward": "score", "state": ["income", "clinic"]}
QUIETLY = {"workers": 0, "progress": False}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 400
    z = rng.normal(size=n)
    treated = rng.random(n) < 1 / (1 + np.exp(-z))
    return pd.DataFrame(
        {
            "income": (7_654_000_000 + 10_000 * z).round() + 0.25,
            "clinic": rng.choice(["Zyxtown", "Qwopville"], n),
            "drug": np.where(treated, "new", "control"),
            "score": treated + 2 * z + rng.normal(size=n),
        }
    )


def test_the_command_shows_whether_the_ranking_holds(table, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(figures, "drawn", lambda draw, table: ("", b""))
    table.to_csv(tmp_path / "mine.csv", index=False)
    options = "--action drug --reward score --state income,clinic --methods naive,aipw --workers 0"
    options += " --replications 20 --policy new --baseline control --forms linear,trees"
    command = ["bench", "--like", str(tmp_path / "mine.csv"), "--out", str(tmp_path / "out")]
    assert main(command + options.split()) == 0
    assert main(["report", str(tmp_path / "out")]) == 0
    for shown in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text("utf-8")):
        assert "The ranking holds" in shown
        assert "intervals that cover: aipw." in shown
        assert "trees: RMSE" in shown
        assert "resembles the log" in shown
    assert set(cdm.Results.load(tmp_path / "out").rows.episodes) == {400}


@pytest.mark.parametrize("options", ["--action drug", "quick --like mine.csv"])
def test_options_that_do_not_go_together_are_refused(options, capsys):
    assert main(["bench", *options.split()]) == 2
    assert "--like" in capsys.readouterr().err


def test_nothing_written_holds_a_row(table, tmp_path):
    def quote(log):
        return f"cannot take {log.observations[0, 0]} at {log.to_frame().clinic[0]}"

    def crashes(log, question):
        raise KeyError(quote(log))

    def declines(log, question):
        raise cdm.NotApplicable(quote(log))

    def withholds(log, question):
        return cdm.Estimate.without_interval(1.0, quote(log))

    def rambles(log, question):
        return quote(log)

    methods, log = (
        ["aipw", crashes, declines, withholds, rambles],
        cdm.Log.from_frame(table, **COLUMNS),
    )
    results = cdm.benchmark_like(log, None, methods, 3, forms="linear", out=tmp_path, **QUIETLY)
    assert len(results.problems.query("method != 'aipw'")) == 4
    assert "cannot take # at …" in set(results.problems.reason)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert {"journal.sqlite", "rows.parquet", "report.html", "study.json"} <= written.keys()
    # Parquet is compressed, so it is read as well.
    written["rows"] = pd.read_parquet(tmp_path / "rows.parquet").to_csv().encode()
    numbers = [*table.income, *table.score]
    secrets = [b"Zyxtown", b"Qwopville", *(np.float64(x).tobytes() for x in numbers)]
    secrets += [str(x)[:10].encode() for x in numbers]
    pattern = re.compile(b"|".join(map(re.escape, secrets)))
    assert [name for name, content in written.items() if pattern.search(content)] == []


def test_a_ranking_that_depends_on_the_simulator_is_reported(table):
    log = cdm.Log.from_frame(table, **COLUMNS)
    forms = ("linear", "trees")
    question = cdm.Effect(cdm.Always("new"), cdm.Always("control"))
    true = {form: cdm.truth(cdm.from_log(log, form), question).value for form in forms}
    favourites = {form: lambda log, question, value=value: value for form, value in true.items()}
    results = cdm.benchmark_like(log, question, favourites, 3, forms=forms, **QUIETLY)
    assert isinstance(results, LikeResults)
    assert results.reversals == [forms]
    assert results.trusted == []
    assert "does not hold" in repr(results)


def test_a_sequential_log_gets_sequential_estimators_and_the_dials():
    log = cdm.collect("cdm/MDP-v0", 100, policy=cdm.Uniform())
    options = {"forms": "linear", "dials": {"confounding": 1.0, "horizon": 2}}
    results = cdm.benchmark_like(log, replications=2, **options, **QUIETLY)
    assert {"pdis", "fqe"} <= set(results.ranking.method)
    assert (results.rows.status != "failed").all()
    assert not results.summary.assumptions_hold.any()
