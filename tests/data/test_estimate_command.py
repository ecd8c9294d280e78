import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cdm_envs as cdm
from cdm_envs.cli.main import main

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": rng.integers(20, 80, 200),
        "home_ward": rng.choice(["east", "west"], 200),
        "drug": rng.choice(["new", "old"], 200),
        "cost": rng.normal(2000, 900, 200).round(2),
    }
)
COLUMNS = ["--action", "drug", "--reward", "cost", "--state", "age,home_ward"]
QUESTION = ["--method", "aipw", "--policy", "new", "--baseline", "old"]
CLEAN = TABLE.to_csv(index=False)
LOG = cdm.Log.from_frame(TABLE, action="drug", reward="cost", state=["age", "home_ward"])


def expected(policy=None, log=LOG, baseline="old", method="aipw"):
    question = cdm.Effect(policy or cdm.Always("new"), cdm.Always(baseline))
    found = cdm.method(method).estimate(log, question)
    return pytest.approx([found.value, found.stderr, found.lower, found.upper], rel=1e-8)


@pytest.fixture
def run(tmp_path, capsys):
    """The four figures for a file or its content, or the error."""

    def run(content, *options, defaults=(*COLUMNS, *QUESTION)):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "table.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        failed = main(["estimate", str(path), *defaults, *options, "--json"])
        out, error = capsys.readouterr()
        return (
            error if failed else [json.loads(out)[k] for k in ("value", "stderr", "lower", "upper")]
        )

    return run


def with_cell(row, column, value):
    table = TABLE.astype(object)
    table.loc[row, column] = value
    return table.to_csv(index=False)


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "spaces": CLEAN.replace(",", " , "),
    "title and empty rows": "Trial of a drug, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n\n", 3),
    "names": CLEAN.replace("age,home_ward,drug", "AGE,Home Ward, Drug"),
    "labels": CLEAN.replace("new", "New ", 7).replace("east", "EAST", 150),
    "forms of letters": CLEAN.replace("new", "ｎｅｗ", 1).replace("old", "old.", 1),
    "invisible characters": CLEAN.replace("east", "east\0", 1).replace("west", "\u200bwest", 1),
    "trailing minus": TABLE.assign(
        cost=TABLE.cost.map(lambda cost: f"{abs(cost)}{'-' * (cost < 0)}")
    ).to_csv(index=False),
    "money": TABLE.assign(cost=TABLE.cost.map("${:,.2f}".format)).to_csv(index=False),
    "order": TABLE.iloc[::-1, ::-1].to_csv(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_answer(run, how):
    assert run(SAVED[how]) == expected()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Title\n\n" + with_cell(3, "cost", "NA"), ["row 7, column 'cost'", "missing"]),
        (with_cell(3, "age", "4O"), ["row 5, column 'age'", "'4O'", "--categorical"]),
        (with_cell(3, "cost", "lots"), ["row 5, column 'cost'", "'lots'"]),
        (CLEAN + "1,east,new,3,5\n", ["row 202 has 5 cells"]),
        (CLEAN + "Total,east,new,3\n", ["row 202", "summary"]),
        ("age;home_ward;drug;cost\n30;east;new;1.234\n", ["row 2", "'1.234'", "--decimal"]),
        (CLEAN.replace("east", "è").encode("cp1252"), ["not UTF-8", "--encoding"]),
        (CLEAN.replace("cost", "costs"), ["nearest is 'costs'"]),
        (CLEAN.replace("new", "newer"), ["'new'", "column 'drug' never takes"]),
        ("", ["empty"]),
    ],
    ids=range(10),
)
def test_a_fault_is_named_by_the_files_own_row(run, content, words):
    error = run(content)
    assert all(word in error for word in words), error


def test_excel_parquet_and_other_encodings(run, tmp_path):
    TABLE.to_parquet(tmp_path / "table.parquet")
    assert run(tmp_path / "table.parquet") == expected()
    assert run(CLEAN.encode("utf-16"), "--encoding", "utf-16") == expected()
    for sheets in (["Data"], ["Data", "Copy"]):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            pd.DataFrame({"About": ["a trial"]}).to_excel(book, sheet_name="Notes")
            for name in sheets:
                TABLE.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
        if len(sheets) == 1:
            assert run(tmp_path / "book.xlsx") == expected()
    assert "--sheet" in run(tmp_path / "book.xlsx")
    assert run(tmp_path / "book.xlsx", "--sheet", "Copy") == expected()


def test_a_column_of_nothing_is_named(run):
    assert "row 2, column 'cost'" in run(TABLE.assign(cost="").to_csv())


def test_a_rule_is_the_function_that_it_reads_as(run):
    def rule(x):
        return np.where((x["age"] > 50) & (x["home_ward"] == "east"), "new", "old")

    for text in ("new if age > 50 and home_ward == east else old",
                 "'old' if not 50 < age or `Home Ward` in ('west',) else 'new'"):  # fmt: skip
        assert run(CLEAN, "--policy", text) == expected(rule)
    assert "nearest is 'east'" in run(CLEAN, "--policy", "new if home_ward == eastt else old")
    assert "cannot hold" in run(CLEAN, "--policy", "new if print(age) > 1 else old")


def test_a_generated_log_needs_no_columns_and_its_csv_agrees(run, tmp_path, capsys):
    for name in ("log.parquet", "log.csv"):
        main(["generate", "cdm/ConfoundedMDP-v0", "--episodes=500", f"--out={tmp_path / name}"])
    capsys.readouterr()
    log = cdm.load(tmp_path / "log.parquet")
    wanted = expected(cdm.Always(1), log, 0, "front-door")
    question = ["--method=front-door", "--policy=1", "--baseline=0"]
    assert run(tmp_path / "log.parquet", defaults=question) == wanted
    columns = ["--action=action", "--reward=reward", "--state=state", "--episode=episode"]
    columns += ["--time=t", f"--mediator={log.roles['mediator'][0]}", f"--gamma={log.gamma}"]
    assert run(tmp_path / "log.csv", *columns, defaults=question) == wanted


def test_dates_are_read_unless_their_order_is_in_doubt(run):
    long = TABLE.assign(id=np.arange(200) // 2, t=[0, 1] * 100)
    log = cdm.Log.from_frame(
        long, action="drug", reward="cost", state=["age", "home_ward"], episode="id"
    )
    options, wanted = ["--episode=id", "--time=t", "--method=fqe"], expected(log=log, method="fqe")

    def dated(*days):
        return long.assign(t=days * 100).iloc[::-1].to_csv(index=False)

    for days in (
        ("2024-01-31", "2024-02-01"),
        ("31.1.24", "1.2.24"),
        ("Jan 9, 2024", "1 Feb 2024"),
    ):
        assert run(dated(*days), *options) == wanted
    assert "--day-first" in run(dated("02/01/2024", "01/02/2024"), *options)
    assert run(dated("02/01/2024", "01/02/2024"), *options, "--day-first") == wanted


def test_a_wide_table_and_a_regime(run):
    wide = TABLE.assign(second=TABLE.drug.to_numpy()[::-1])
    log = cdm.Log.from_wide(
        wide, action=["drug", "second"], reward="cost", state=[["age"], ["home_ward"]]
    )
    options = ["--action=drug,second", "--reward=cost", "--state=age", "--state=home_ward"]
    options += ["--method=g-formula", "--policy=new,old", "--baseline=old"]
    wanted = expected(cdm.ByStage("new", "old"), log, method="g-formula")
    assert run(wide.to_csv(), defaults=options) == wanted


def test_the_text_gives_the_interval_assumptions_diagnostics_and_notes(tmp_path, capsys):
    (tmp_path / "table.csv").write_text(SAVED["labels"])
    assert not main(
        ["estimate", str(tmp_path / "table.csv"), *COLUMNS, *QUESTION, "--set=level=0.9"]
    )
    out = capsys.readouterr().out
    for words in ("Always('new')", "90% interval", "unconfounded", "largest weight", "'New' as"):
        assert words in out


def test_auto_reports_the_assumptions_of_its_choice(tmp_path, capsys):
    (tmp_path / "table.csv").write_text(CLEAN)
    main(["estimate", str(tmp_path / "table.csv"), *COLUMNS, "--policy=new", "--json"])
    found = json.loads(capsys.readouterr().out)
    chosen = cdm.method(found["diagnostics"]["method"])
    assert found["assumptions"] == sorted(chosen.assumptions(LOG))


def test_a_label_that_the_output_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "table.csv").write_bytes(CLEAN.replace("east", "łąka", 1).encode())
    script = "from cdm_envs.cli.main import main; main()"
    command = [sys.executable, "-c", script, "estimate", str(tmp_path / "table.csv")]
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u0142\u0105ka" in subprocess.check_output(command + COLUMNS + QUESTION, env=windows)
