"""Training on tables."""

import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from click.testing import CliRunner
from sklearn import datasets, ensemble
from support.commands import command, trained

import coldpress
from coldpress._cli.main import main
from coldpress._tasks import sources
from coldpress._tasks.tabular.task import TableTask
from coldpress._tasks.task import Request

SAMPLE = Path(__file__).parents[1] / "samples" / "run-v2-table"


def houses(count=150):
    chance, lines = np.random.default_rng(0), ["id,area,city,sold,price,kind"]
    for n in range(count):
        area, city = round(chance.uniform(20, 200), 1), chance.integers(3)
        cells = n, "" if n % 50 == 7 else area, ("Bonn", "Köln", "北京")[city], f"2024-03-{n % 28 + 1:02}"
        lines.append(",".join(map(str, (*cells, round(area * 3 + city * 100), "big" if area > 100 else "small"))))
    return "\n".join(lines) + "\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "houses.csv").write_text(houses(), "utf-8")
    return tmp_path / "houses.csv"


def test_classes_and_a_spreadsheets_variant(table, tmp_path):
    metrics = trained(table, tmp_path / "clean", "--epochs", 12)
    assert metrics["test_accuracy"] > 0.85
    saved = "Houses;;;;;\n\n" + houses().replace(",", ";").replace(".", ",") + ";;;;;\n"
    for encoding in ("utf-16", "gb18030"):
        table.write_bytes(saved.replace("\n", "\r\n").encode(encoding))
        assert trained(table, tmp_path / encoding, "--epochs", 12)["test_loss"] == metrics["test_loss"]


def test_numbers_with_bad_rows_and_then_raw_rows(table, tmp_path):
    table.write_text(houses() + "150,oops,Bonn,2024-03-01,5,big\n151,50,Bonn,2024-03-01,,big\n", "utf-8")
    result = command("train", "--data", table, "--out", tmp_path / "run", "--target", " PRICE")
    assert "line 152: 'oops' in the column 'area' is not a number" in result.output
    assert "line 153 has no 'price'" in result.output and "only name the rows: 'id'" in result.output
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["test_r2"] > 0.8 and 1 < metrics["test_mae"] < metrics["test_rmse"]
    row = {"kind": "big", "city": "köln", "area": 150, "sold": "2024-03-05"}
    known, unseen = coldpress.load_model(tmp_path / "run").run.predict([row, row | {"city": "Oslo", "area": None}])
    assert known["value"] == pytest.approx(550, abs=70) and np.isfinite(unseen["value"])
    table.write_text("area,kind\n5,big\n")
    assert "lacks the columns 'city', 'sold'" in command("predict", tmp_path / "run", table).output


def test_the_users_own_network(table, tmp_path):
    (tmp_path / "net.py").write_text("from coldpress.nn import Linear\n")
    trained(table, tmp_path / "run", "--model", f"{tmp_path / 'net.py'}:Linear", "--epochs", 2)
    assert len(coldpress.load_model(tmp_path / "run").run.predict([table])) == 150


def test_plain_messages(table, tmp_path):
    assert (
        "did you mean 'price'" in command("train", "--data", table, "--out", tmp_path / "a", "--target", "prize").output
    )
    table.write_text(houses().replace("small", "big"), "utf-8")
    assert "only the class 'big'" in command("train", "--data", table, "--out", tmp_path / "b").output


def test_odd_targets(tmp_path):
    def output(*targets):
        (tmp_path / "t.csv").write_text("a,y\n" + "".join(f"{n}.5,{y}\n" for n, y in enumerate(targets)), "utf-8")
        options = ("--epochs", 1, "--overwrite", "--task", "table")
        return command("train", "--data", tmp_path / "t.csv", "--out", tmp_path / "run", *options).output

    assert "line 2: 'oops' in the column 'y' is not a number" in output("oops", *[0, "1.0"] * 20)
    assert "2 classes: 'No', 'yes'" in output(*["yes", "No", "yes", "YES", "\uff59\uff45\uff53"] * 8)
    assert "No test example has the class 'rare'" in output("rare", *["usual"] * 40)
    assert "too many to be classes" in output(*(f"Bob{n}" for n in range(40)))
    assert "must be below 1e+100" in output(*(n * 1e306 for n in range(40)))
    assert "is not a number" in output(*[1.5, 2.5, 3.25, "inf"] * 10)


def test_rows_in_any_form_get_one_answer(table, tmp_path):
    trained(table, tmp_path / "run", "--epochs", 1)
    run, frame = coldpress.load_model(tmp_path / "run").run, pandas.read_csv(table).drop(columns="kind")
    expected = [record["probability"] for record in run.predict(table)]
    for given in (frame, frame[frame.columns[::-1]], frame.to_numpy(), frame.to_numpy().tolist()):
        assert [record["probability"] for record in run.predict(given)] == expected
    for row in (frame.iloc[0], frame.iloc[0].tolist()):
        assert [record["probability"] for record in run.predict(row)] == pytest.approx(expected[:1], abs=1e-6)
    with pytest.raises(ValueError, match="no header and 9 columns"):
        run.predict(np.zeros((1, 9)))
    piped = CliRunner().invoke(main, ["predict", str(tmp_path / "run"), "-", "--json"], input=table.read_bytes())
    assert [json.loads(line)["probability"] for line in piped.stdout.splitlines()] == expected


@pytest.mark.parametrize("out", ["runs/first", "."])
def test_a_run_inside_the_data_is_no_data(out, table):
    trained(table.parent, table.parent / out, "--epochs", 1)
    assert len(trained(table.parent, table.parent / out, "--epochs", 2, "--resume")["epochs"]) == 2


def test_an_index_that_measures_something_is_no_id(table):
    table.write_text(houses().replace("area", "body mass index"), "utf-8")
    request = Request(table)
    assert TableTask.prepare(request, sources.find(request)[1]).task.encoding.columns[0].name == "body mass index"


def test_the_stored_run_opens():
    rows = [{"area": area, "city": "Bonn", "sold": "2024-03-05", "price": 3 * area} for area in (30, 190)]
    assert [answer["class"] for answer in coldpress.load_model(SAMPLE).run.predict(rows)] == ["small", "big"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["digits", "wine", "breast_cancer", "diabetes"])
def test_within_two_points_of_gradient_boosting(name, tmp_path):
    """On average over splits, since one row of wine's test part is nearly three points."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    np.savetxt(path := tmp_path / "table.csv", np.column_stack([x, y]), "%.10g", ",")
    is_numbers, leads = name == "diabetes", []
    for seed in range(2 if name == "digits" else 5):
        ours = trained(path, tmp_path / str(seed), "--seed", seed)["test_r2" if is_numbers else "test_accuracy"]
        request = Request(path, seed=seed)
        test = TableTask.prepare(request, sources.find(request)[1]).test.rows
        trees = ensemble.HistGradientBoostingRegressor if is_numbers else ensemble.HistGradientBoostingClassifier
        leads.append(
            ours - trees(random_state=0).fit(np.delete(x, test, 0), np.delete(y, test)).score(x[test], y[test])
        )
    assert np.mean(leads) > -0.02
