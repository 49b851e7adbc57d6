"""Text and tables as people save them, and telling what they are for."""

import gzip
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from coldpress._formats.errors import InputError
from coldpress._formats.tables import read_table
from coldpress._formats.text import read_text
from coldpress._tasks import sources
from coldpress._tasks.task import Request

CLEAN = "size,city,label\n1234.5,Köln,a\n,Paris,b\n7,Köln,a\n"


def table_of(folder, text, name="table.csv", skip=pytest.fail):
    (folder / name).write_text(text, "utf-8")
    return read_table(folder / name, skip)


def found(folder, files, **options):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return sources.find(Request(folder / name if len(files) == 1 else folder, skip=pytest.fail, **options))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("质量不错，很好\n", each) for each in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be")]  # noqa: RUF001
    + [("déjà vu, Köln\n", "cp1252"), ("one\x85line\u2028only\n", "utf-8")],
)
def test_encodings(text, encoding, tmp_path):
    for pack in (bytes, gzip.compress):
        (tmp_path / "file").write_bytes(pack((text * 3).replace("\n", "\r\n").encode(encoding)))
        assert read_text(tmp_path / "file") == text * 3


def test_what_is_no_text_is_refused(tmp_path):
    for content, message in ((bytes(range(256)), "not a text file"), ("é é é é é é\n".encode() + b"\xff", "line 2")):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_text(tmp_path / "file")


@pytest.mark.parametrize(
    "text",
    [
        "size;city;label\n1.234,5;Köln;a\nNA;Paris;b\n7;Köln;a\n",
        "sep=|\n size | city | label \n1 234.5|Köln|a\n-|Paris|b\n7|Köln|a",
        'Sales,,,,\nMade on 1 May,,,,\n,,,,\n,size,city,label,\n,"1,234.50",Köln,a,\n\n,,Paris,b,\n,7,"Köln",a,\n',
        CLEAN + "Total,,\n",
        CLEAN.replace("1234.5", "\uff11\uff12\uff13\uff14\uff0e\uff15"),
        "size,city,label\n[m²],,\n" + CLEAN.partition("\n")[2],
        "House,,Result\n" + CLEAN,
        "House,,label\n" + CLEAN.replace("label", ""),
        "# a note\nsize\tcity\tlabel\n$1234.5\tKöln\ta\n?\tParis\tb\n7\tKöln\ta\n",
        '{"size": 1234.5, "city": "Köln", "label": "a"}\n{"city": "Paris", "label": "b"}\n'
        '{"label": "a", "size": 7, "city": "Köln"}',
    ],
)
def test_variants_read_like_the_clean_file(text, tmp_path):
    table, clean = table_of(tmp_path, text), table_of(tmp_path, CLEAN)
    assert table.columns == clean.columns and list(map(list, table.cells[1:])) == list(map(list, clean.cells[1:]))
    np.testing.assert_array_equal(table.numbers(0), [1234.5, np.nan, 7])


def test_a_title_with_a_comma_above_two_columns(tmp_path):
    table = table_of(tmp_path, "Reviews, 2024\nwords,mood\n" + "so good,up\nso bad,down\n" * 9)
    assert (table.columns, len(table)) == (["words", "mood"], 18)


@pytest.mark.parametrize("above", ["Sales, by month\nx,price", "Sales, 2024\nx,price", "x,price\ncm,€"])
def test_two_rows_of_words_above_numbers(above, tmp_path):
    table = table_of(tmp_path, above + "".join(f"\n{n},{n * n}" for n in range(9)))
    assert (table.columns, len(table)) == (["x", "price"], 9)


def test_a_faulty_first_row_is_no_header(tmp_path):
    assert len(table_of(tmp_path, "x,kind\noops,a\n" + "1,a\n2,b\n" * 5)) == 11
    pairs = [f"this is the sentence {n} here\tand that is the other {n}" for n in "abcdefghijklmnop"]
    assert len(table_of(tmp_path, "\n".join([pairs[0], "你好\tand this is one more", *pairs]), "t.tsv")) == 18


def test_headers_of_years_and_of_equal_names(tmp_path):
    rows = "".join(f"2024-01-{n + 1:02},{n}.5,{n}\n" for n in range(9))
    assert table_of(tmp_path, "day,2023,2024\n" + rows).columns == ["day", "2023", "2024"]
    assert table_of(tmp_path, "a,a,a (2)\n" + rows).columns == ["a", "a (3)", "a (2)"]


def test_records_and_vectors_become_columns(tmp_path):
    rows = [{"at": {"x": {"y": 1}}, "v": [0.5, 2.0], "tags": [1, 2]}, {"at": None, "v": [1.5, None], "tags": [3, 4]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "t.parquet")
    for table in (read_table(tmp_path / "t.parquet", pytest.fail), table_of(tmp_path, json.dumps(rows), "t.json")):
        assert table.columns == ["at.x.y", "v.0", "v.1", "tags"]
        assert table.cells == [["1", ""], ["0.5", "1.5"], ["2", ""], ["1 2", "3 4"]]
    pyarrow.parquet.write_table(pyarrow.table({"image": [{"bytes": b"\x89PNG\0"}]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="holds whole files"):
        read_table(tmp_path / "t.parquet", pytest.fail)


def test_choosing_the_target_and_the_task(tmp_path):
    rows = "".join(f"{n}.5,{'ab'[n % 2]},Bob{n},ok\n" for n in range(20))
    assert found(tmp_path, {"t.csv": "x,kind,name,remarks\n" + rows})[1].target == 1
    rows = "".join(f"a fine film {n},{n}.5,{'ab'[n % 2]}\n" for n in range(20))
    assert found(tmp_path, {"t.csv": "text,weight,label\n" + rows})[0] == "text"
    with pytest.raises(InputError, match=r"'label' .* is empty"):
        found(tmp_path, {"t.csv": "a,b,label\n" + "1,2,\n3,4,\n" * 5})
    with pytest.raises(InputError, match="names pictures"):
        found(tmp_path, {"t.csv": "file,label\n" + "".join(f"{n}.jpg,{n % 2}\n" for n in range(20))})


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table({"size": [1.234, None], "label": [True, False]}), tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", pytest.fail).cells == [["1.234", ""], ["true", "false"]]


def test_corrupt_rows_are_named_and_doubt_is_not_guessed_at(tmp_path):
    faults = []
    table = table_of(tmp_path, CLEAN + '1,2\n3,"two\nlines",b\n1,2,3,4\n', skip=faults.append)
    assert [origin.line for origin in table.origins] == [2, 3, 4, 6]
    assert "line 5 has 2 cells" in faults[0] and "line 8 has 4 cells" in faults[1]
    with pytest.raises(InputError, match=r"line 2: '1,234' .* could be 1234 or 1\.234"):
        table_of(tmp_path, "a;b\n1,234;x\n12;y\n").numbers(0)


def test_bare_quote_marks_swallow_nothing(tmp_path):
    lines = ['"It is a fine film\t1', "not so good at all\t0", 'the "end" was dull"\t0'] * 3
    kind, text = found(tmp_path, {"a.txt": "\n".join(lines), "b.txt": "\n".join(lines), "readme.txt": "Notes"})
    assert kind == "text" and [f"{a}\t{b}" for a, b in zip(text.texts, text.labels)] == lines * 2


@pytest.mark.parametrize(
    "files",
    [
        {"neg.txt": "so bad\nvery poor\n", "pos.txt": "so good\nvery fine\n"},
        {"neg/1.txt": "so bad", "neg/2.txt": "very poor", "pos/1.txt": "so good", "pos/2.txt": "very fine"},
        {"all.txt": "__label__neg so bad\n__label__neg very poor\n__label__pos so good\n__label__pos very fine"},
        {"all.csv": "id,Label,text\n1,neg,so bad\n2,NEG,very poor\n3,pos,so good\n4,pos,very fine\n"},
    ],
)
def test_labelled_text(files, tmp_path):
    kind, text = found(tmp_path, files)
    assert (kind, text.texts) == ("text", ["so bad", "very poor", "so good", "very fine"])
    assert [label.lower() for label in text.labels] == ["neg", "neg", "pos", "pos"] and len(set(text.labels)) == 2


@pytest.mark.parametrize(
    "text",
    [
        "-DOCSTART- -X- O\n\n" + "Ann NNP N\nruns VBZ V\n\n" * 5,
        "# text = Ann runs\n1\tAnn\t_\tN\t_\t_\t2\t_\t_\t_\n2\truns\t_\tV\t_\t_\t0\t_\t_\t_\n\n" * 5,
        "Ann/N  runs/V\n" * 5,
        (json.dumps({"tokens": ["Ann", "runs"], "tags": ["N", "V"]}) + "\n") * 5,
    ],
)
def test_tagged_tokens(text, tmp_path):
    kind, tagged = found(tmp_path, {"train.txt": text, "dev.txt": text})
    assert (kind, tagged.tokens, tagged.tags) == ("tags", [["Ann", "runs"]] * 10, [["N", "V"]] * 10)
    assert tagged.parts == ["validation"] * 5 + ["train"] * 5


def test_pairs_and_plain_text(tmp_path):
    kind, pairs = found(tmp_path, {"dates.txt": "".join(f"May {n}, 1999\t1999-05-{n:02}\n" for n in range(1, 30))})
    assert (kind, pairs.sources[0], pairs.targets[0]) == ("pairs", "May 1, 1999", "1999-05-01")
    assert found(tmp_path, {"book.txt": "One, two.\nThree\n\nFour and five\n" * 9})[0] == "plain"


@pytest.mark.parametrize(
    ("heading", "sentence"),
    [
        ("", 'Ann,N\n",",P\n"""",P\n,\n'),
        ("Word;Tag\n", 'Ann;N\n,;P\n"""";P\n;\n'),
        ("", '"Ann"\t"N"\n","\t"P"\n""""\t"P"\n\n'),
        ("word\tpos\n", 'Ann\tN\n,\tP\n"\tP\n\n'),
    ],
)
@pytest.mark.parametrize("name", ["tags.csv", "tags.txt"])
def test_tagged_tokens_as_a_spreadsheet_saves_them(name, heading, sentence, tmp_path):
    kind, tagged = found(tmp_path, {name: heading + sentence * 12})
    assert (kind, tagged.tokens, tagged.tags) == ("tags", [["Ann", ",", '"']] * 12, [["N", "P", "P"]] * 12)


def test_a_table_whose_rows_come_in_groups_is_not_tagged_text(tmp_path):
    assert found(tmp_path, {"pets.csv": "colour,size,kind\n" + "red,big,cat\nblue,small,dog\n,,\n" * 5})[0] == "table"


def test_blank_rows_in_json_are_passed_over(tmp_path):
    table = table_of(tmp_path, '[["a", "b"], [1, 2], [null, ""], [3, 4], [null, null]]', "table.json")
    assert (table.columns, table.numbers(1).tolist()) == (["a", "b"], [2, 4])
    with pytest.raises(InputError, match="is empty"):
        table_of(tmp_path, '[[null], [""]]', "table.json")


@pytest.mark.parametrize("text", ["a;b\n1.5;x\n2,5;y\n", "a\tb\n2,5\tx\n1.5\ty\n"])
def test_a_column_with_both_decimal_marks_is_named(text, tmp_path):
    with pytest.raises(InputError, match=r"line 2: .* in the column 'a' has one decimal mark"):
        table_of(tmp_path, text).numbers(0)
