"""What a file or a folder holds, if it is not pictures: a table, labelled text, tagged tokens, pairs or plain text."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._formats import delimited, tables
from .._formats.cells import label, unified
from .._formats.errors import InputError
from .._formats.tables import Listed, Origin, Table, Tell, listed, read_table, suffix_of
from .._formats.text import MAX_BYTES, numbered_lines, read_text, standard_input
from . import tagged_files
from .column_roles import Roles, roles
from .run_folders import data_files
from .task import Request

KINDS = ("table", "text", "tags", "pairs", "plain")
_TAGGED_SUFFIXES = frozenset((".conll", ".conllu", ".iob", ".iob2", ".bio", ".bmes"))
_PARTS = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "验证", "验证集"), "validation"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
}
_TEXT_SUFFIXES = frozenset(("", ".txt", ".text", ".md", ".data", ".dat", ".pos", ".neg", *(f".{p}" for p in _PARTS)))
_NO_DATA = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|changelog|citation|sample_?submission|dataset_infos?|说明)(?![a-z]).*", re.I
)
_CLASS_NAMES = frozenset(("pos", "neg", "positive", "negative", "spam", "ham", "good", "bad", "好评", "差评"))
_FASTTEXT = "__label__"
_MOST_CLASS_FILES = 100

Part = str | None  # "train", "validation" or "test", where the name of a file or a folder says so


@dataclasses.dataclass
class LabelledTable:
    table: Table
    target: int
    parts: list[Part]  # by row


@dataclasses.dataclass
class LabelledText:
    texts: list[str]
    labels: list[str]
    origins: list[Origin]
    parts: list[Part]
    columns: list[str]  # the texts' and then the target's, if the data is a table with a header; else empty


@dataclasses.dataclass
class TaggedText:
    tokens: list[list[str]]
    tags: list[list[str]]
    origins: list[Origin]
    parts: list[Part]
    columns: list[str]  # as above; for CoNLL, the tags' alone, if the user chose it


@dataclasses.dataclass
class Pairs:
    sources: list[str]
    targets: list[str]
    origins: list[Origin]
    parts: list[Part]
    columns: list[str]


@dataclasses.dataclass
class PlainText:
    texts: list[str]  # one for each file
    parts: list[Part]


class _File:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.name, self.suffix = path, str(path), suffix_of(path)
        *folders, name = path.relative_to(root).parts or ("",)
        stem = re.sub(r"(?i)(\.(txt|text|md|data?))?(\.gz)?$", "", name)
        words = re.split(r"[-_. ]", stem)
        named = [_PARTS[word.lower()] for word in (*folders, *words) if word.lower() in _PARTS]
        self.part: Part = named[0] if named else None
        self.folder_class = next((folder for folder in folders if folder.lower() not in _PARTS), None)
        self.own_class = stem if not named else "_".join(word for word in words if word.lower() not in _PARTS)

    @functools.cached_property
    def text(self) -> str:
        return read_text(self.path)

    @functools.cached_property
    def form(self) -> str:
        """One of table, slashes, columns, fasttext and plain."""
        if self.suffix == ".csv":
            return "columns" if tagged_files.has_columns(self.text) else "table"
        if self.suffix in tables.TABLE_SUFFIXES - {".tsv"} or tables.looks_like_json(self.text):
            return "table"
        lines = [line for _, line in numbered_lines(self.text[:100_000])]
        if sum(_FASTTEXT in line for line in lines) > len(lines) / 2:
            return "fasttext"
        if tagged_files.has_slashes(self.text):
            return "slashes"
        if self.suffix in _TAGGED_SUFFIXES or tagged_files.has_columns(self.text):
            return "columns"
        if self.suffix == ".tsv" or (len(lines) > 2 and delimited.find_separator(self.text, 0.85)):
            return "table"
        return "plain"

    def table(self, request: Request, expected: Sequence[str]) -> Table:
        return read_table(self.path, request.skip, request.say, expected, self.__dict__.pop("text", None))

    def has_a_text_on_each_line(self) -> bool:
        """As against prose or verse, which has blank lines, or lines that are cut at a margin."""
        lines = self.text[:100_000].strip().split("\n")
        lengths = sorted(len(line) for line in lines if line.strip())
        is_wrapped = len(lengths) > 0 and 50 < lengths[-1] <= 100 and lengths[len(lengths) // 2] > 0.85 * lengths[-1]
        return len(lengths) > max(0.9 * len(lines), 2) and not is_wrapped


def _pass_over(files: Sequence[Path], why: str, request: Request) -> None:
    if files:
        request.say(f"Passed over {listed([str(path.relative_to(request.data)) for path in files], 6)}: {why}")


def _files(request: Request) -> list[_File]:
    root = request.data
    if not root.is_dir():
        if not root.exists():
            raise InputError(f"{root} does not exist")
        return [_File(root, root)]
    paths = [path for path in data_files(root) if "__pycache__" not in path.parts]
    suffixes = tables.TABLE_SUFFIXES | _TAGGED_SUFFIXES | _TEXT_SUFFIXES
    kept = {path: None for path in paths if suffix_of(path) in suffixes and not _NO_DATA.fullmatch(path.name)}
    if not kept:
        raise InputError(f"{root} holds no pictures, tables or text files")
    _pass_over([path for path in paths if path not in kept], "no data, by the name", request)
    if sum(path.stat().st_size for path in kept if path.exists()) > MAX_BYTES:
        raise InputError(f"{root} holds more than {MAX_BYTES >> 20:,} MB of tables and text, which is the limit")
    return [_File(path, root) for path in kept]


def _labelled(examples: Sequence[tuple[str, str, Origin, Part]], columns: list[str], source: object) -> LabelledText:
    if not examples:
        raise InputError(f"{source} has no labelled text")
    texts, labels, origins, parts = map(list, zip(*examples))
    return LabelledText(texts, unified(labels), origins, parts, columns)


def _from_class_folders(files: list[_File], request: Request) -> LabelledText:
    _pass_over([file.path for file in files if file.folder_class in (None, "unsup")], "of no class", request)
    examples = []
    for file in files:
        if file.folder_class is not None and file.folder_class != "unsup":  # IMDb's name for what has no label
            try:
                if not (text := file.text.strip()):
                    raise InputError(f"{file.name} is empty")
                folders = file.path.relative_to(request.data).parts[:-1]
                part = next((_PARTS[name.lower()] for name in folders if name.lower() in _PARTS), None)
                examples.append((text, file.folder_class, Origin(file.name, 0), part))
            except InputError as error:
                request.skip(str(error))
    request.say("Labelled text: each folder is a class, and each file in it an example")
    return _labelled(examples, [], request.data)


def _from_class_files(files: list[_File], request: Request) -> LabelledText:
    examples = [
        (line, file.folder_class or file.own_class, Origin(file.name, number), file.part)
        for file in files
        for number, line in numbered_lines(file.text)
    ]
    hint = "" if request.task else " (to learn to continue the text instead, give --task plain)"
    request.say(f"Labelled text: each file is a class, and each line in it an example{hint}")
    return _labelled(examples, [], request.data)


def _without_labels(line: str) -> tuple[str, list[str]]:
    marked = rf"(?<!\S){_FASTTEXT}([^\s,]+)(?:\s*,(?!\S))?"
    return re.sub(marked, "", line).strip(), re.findall(marked, line)


def _from_fasttext(files: list[_File], request: Request) -> LabelledText:
    examples = []
    for file in files:
        for number, line in numbered_lines(file.text):
            text, labels = _without_labels(line)
            if len(labels) != 1 or not text:
                fault = f"has {len(labels)} labels, where one is needed" if text else "has no text"
                request.skip(f"{Origin(file.name, number)} {fault}")
            else:
                examples.append((text, labels[0], Origin(file.name, number), file.part))
    request.say(f"Labelled text: each line has its class after {_FASTTEXT}")
    return _labelled(examples, [], request.data)


def _tagged(sentences: list[tuple[tagged_files.Sentence, Part]], columns: list[str], source: object) -> TaggedText:
    if not sentences:
        raise InputError(f"{source} has no tagged sentences")
    tokens, tags, origins = map(list, zip(*(sentence for sentence, _ in sentences)))
    return TaggedText(tokens, tags, origins, [part for _, part in sentences], columns)


def _from_tagged_files(files: list[_File], request: Request) -> TaggedText:
    sentences = []
    for file in files:
        if file.form == "slashes":
            found = tagged_files.read_slashes(file.text, file.name, request.skip)
        else:
            found = tagged_files.read_columns(file.text, file.name, request.target, request.skip)
        sentences += [(sentence, file.part) for sentence in found]
    layout = "word/TAG" if files[0].form == "slashes" else "a token and its tag"
    request.say(f"Tagged tokens: the lines hold {layout}")
    return _tagged(sentences, [] if request.target is None else [request.target], request.data)


def _table_of(files: list[_File], request: Request, expected: Sequence[str]) -> tuple[Table, list[Part]]:
    found = [(file, file.table(request, expected)) for file in files]
    widest = max((table for _, table in found), key=lambda table: len(table.columns))
    # A contest's test file has every column but the one to predict.
    blind = [file for file, table in found if file.part == "test" and len(table.columns) == len(widest.columns) - 1]
    _pass_over([file.path for file in blind], "a column is missing, so it is only fit for predict", request)
    found = [(file, table) for file, table in found if file not in blind]
    parts = [file.part for file, table in found for _ in range(len(table))]
    return tables.joined([table for _, table in found], str(request.data)), parts


def _joined_texts(table: Table, inputs: Sequence[int]) -> Iterator[str]:
    return ("\n".join(filter(None, cells)) for cells in zip(*(table.cells[n] for n in inputs)))


def _from_columns(table: Table, parts: list[Part], chosen: Roles, skip: Tell) -> Any:
    if chosen.kind == "table":
        return LabelledTable(table, chosen.target, parts)
    columns = [table.columns[n] for n in (*chosen.inputs, chosen.target)] if table.has_header else []
    if chosen.kind == "tags":
        sentences = []
        for tokens, tags, origin, part in zip(
            table.cells[chosen.inputs[0]], table.cells[chosen.target], table.origins, parts
        ):
            if isinstance(tokens, Listed) and isinstance(tags, Listed) and len(tokens.parts) == len(tags.parts) > 0:
                sentences.append((tagged_files.Sentence(tokens.parts, tags.parts, origin), part))
            else:
                skip(f"{origin} does not have a list of tokens and a tag for each")
        return _tagged(sentences, columns, table.name)
    examples = []
    for text, cell, origin, part in zip(
        _joined_texts(table, chosen.inputs), table.cells[chosen.target], table.origins, parts
    ):
        target = label(cell) if chosen.kind == "text" else str(cell)
        if text and target:
            examples.append((text, target, origin, part))
        else:
            skip(f"{origin} has no {'text' if not text else 'label' if chosen.kind == 'text' else 'target'}")
    if chosen.kind == "text":
        return _labelled(examples, columns, table.name)
    if not examples:
        raise InputError(f"{table.name} has no pairs of texts")
    sources, targets, origins, parts = map(list, zip(*examples))
    return Pairs(sources, targets, origins, parts, columns)


def _from_tables(files: list[_File], request: Request, task: str | None, columns: Sequence[str]) -> tuple[str, Any]:
    table, parts = _table_of(files, request, [*columns, *filter(None, [request.target])])
    if task and len(columns) > 1 and table.has_header:
        inputs = [table.column(name) for name in columns[:-1]]
        chosen = Roles(task, inputs, table.column(request.target or columns[-1]), "as in training")
    else:
        chosen = roles(table, request.target if table.has_header or len(columns) != 1 else None, task)
    what = {"table": "A table", "text": "Labelled text", "pairs": "Pairs of texts", "tags": "Tagged tokens"}
    source = "the others" if chosen.kind == "table" else listed([table.columns[n] for n in chosen.inputs])
    why = "" if request.target else f" ({chosen.why}; --target names another)"
    header = "" if table.has_header else " with no header"
    request.say(
        f"{what[chosen.kind]}{header}: predicting the column {table.columns[chosen.target]!r}{why} from {source}"
    )
    used = {*chosen.inputs, chosen.target}
    unused = [name for n, name in enumerate(table.columns) if n not in used]
    if unused and chosen.kind != "table":
        request.say(f"Not used: {listed(unused)}")
    return chosen.kind, _from_columns(table, parts, chosen, request.skip)


def _plain(files: list[_File], request: Request) -> PlainText:
    files = [file for file in files if file.text.strip()]
    if not files:
        raise InputError(f"{request.data} has no text")
    request.say("Plain text: learning to continue it")
    return PlainText([file.text for file in files], [file.part for file in files])


def _has_class_folders(files: list[_File], task: str | None) -> bool:
    inside = [file for file in files if file.folder_class is not None]
    classes = {file.folder_class for file in inside}
    if (
        task not in (None, "text")
        or len(classes) < (1 if task else 2)
        or len(inside) <= max(len(classes), len(files) / 2)
    ):
        return False
    forms = []
    for file in inside[:: len(inside) // 20 + 1]:
        try:
            forms.append(file.form)
        except InputError:  # it is named when the examples are read
            continue
    return forms.count("plain") > len(forms) / 2


def _find(request: Request, columns: Sequence[str]) -> tuple[str, Any]:
    task = request.task and request.task.partition("-")[0]
    if task not in (None, *KINDS):
        raise InputError(f"{request.data} holds no data for the task {request.task!r}")
    files = _files(request)
    if task == "plain":
        return "plain", _plain(files, request)
    if _has_class_folders(files, task):
        return "text", _from_class_folders(files, request)
    marked = [file for file in files if file.form != "plain"]
    if marked and len(marked) >= len(files) / 2:
        _pass_over([file.path for file in files if file.form == "plain"], "not laid out like the others", request)
        files = marked
    forms = {file.form for file in files}
    if task == "tags" and "table" not in forms:
        return "tags", _from_tagged_files(files, request)
    if forms <= {"slashes", "columns"} and task is None:
        return "tags", _from_tagged_files(files, request)
    if forms == {"fasttext"} and task in (None, "text"):
        return "text", _from_fasttext(files, request)
    if forms <= {"table", "columns"} or task in ("table", "pairs", "tags") or request.target is not None:
        return _from_tables(files, request, task, columns)
    if "plain" not in forms:
        raise InputError(f"the files in {request.data} are laid out in different ways; give one file, or one kind")
    classes = {file.folder_class or file.own_class for file in files}
    if task == "text":
        if "" in classes:
            raise InputError(f"{request.data} has no labels; write a text, a tab and its label on each line")
        return "text", _from_class_files(files, request)
    is_numbered = len({re.sub(r"\d+", "", name) for name in classes}) == 1 and not all(map(str.isdigit, classes))
    may_be_classes = "" not in classes and 2 <= len(classes) <= _MOST_CLASS_FILES and not is_numbered
    has_usual_names = any(name.lower() in _CLASS_NAMES for name in classes)
    if may_be_classes and (has_usual_names or all(map(_File.has_a_text_on_each_line, files))):
        return "text", _from_class_files(files, request)
    return "plain", _plain(files, request)


def find(request: Request) -> tuple[str, Any]:
    """The task's name, and what its `prepare` takes: a LabelledTable, LabelledText, TaggedText, Pairs or PlainText."""
    return _find(request, ())


def _test_part(found: Any) -> Any:
    if "test" not in found.parts:
        return found
    kept = [n for n, part in enumerate(found.parts) if part == "test"]
    lists = {name: values for name, values in vars(found).items() if name != "columns"}
    return dataclasses.replace(found, **{name: [values[n] for n in kept] for name, values in lists.items()})


def read_as(request: Request, kind: str, columns: Sequence[str] = ()) -> Any:
    """For `evaluate`: data of a known kind other than a table, or its test part if it has one.

    `columns` are those that `find` gave in training.
    """
    target = request.target or (columns[0] if len(columns) == 1 else None)
    request = dataclasses.replace(request, task=kind, target=target, say=lambda _: None)
    return _test_part(_find(request, columns)[1])


def read_rows(request: Request, columns: Sequence[str]) -> Table:
    """For `evaluate`: the table at `request.data`, or its test part if it has one."""
    if str(request.data) == "-":
        return read_table(request.data, request.skip, request.say, columns, standard_input())
    files = _files(request)
    files = [file for file in files if file.form == "table"] or files
    return _table_of([file for file in files if file.part == "test"] or files, request, columns)[0]


def read_texts(path: Path, columns: Sequence[str] = ()) -> Iterator[tuple[Origin, str] | InputError]:
    """For `predict`: the texts in a file or a folder, with or without targets. `columns` are as in `read_as`.

    They are a table's column of texts, or else the lines of a file, or the files of a folder.
    """
    for file in _files(Request(path, say=lambda _: None)):
        try:
            if file.form == "table":
                yield from _table_texts(file, columns)
            elif file.form in ("slashes", "columns"):
                found = _from_tagged_files([file], Request(file.path, say=lambda _: None, skip=_refuse))
                yield from zip(found.origins, map(" ".join, found.tokens))
            elif path.is_dir() and file.form == "plain":
                yield (
                    (Origin(file.name, 0), text) if (text := file.text.strip()) else InputError(f"{file.name} is empty")
                )
            else:
                for number, line in numbered_lines(file.text):
                    yield Origin(file.name, number), _without_labels(line)[0] if file.form == "fasttext" else line
        except InputError as error:
            yield error


def _refuse(fault: str) -> None:
    raise InputError(fault)


def _table_texts(file: _File, columns: Sequence[str]) -> Iterator[tuple[Origin, str] | InputError]:
    faults: list[str] = []
    table = read_table(file.path, faults.append, expected=columns)
    if table.has_header and len(columns) > 1 and (len(table.columns) > 1 or table.position(columns[0]) is not None):
        inputs = [table.column(name) for name in columns[:-1]]
    elif file.suffix not in tables.TABLE_SUFFIXES and table.separator not in ("\t", None):
        # Texts such as "May 3, 1999" can all have a comma, and be no table.
        yield from ((Origin(file.name, number), line) for number, line in numbered_lines(file.text))
        return
    else:
        inputs = [max(range(len(table.columns)), key=lambda n: len("".join(set(table.sample(n)))))]
        if len(table.columns) == 2 and all(len(set(cells)) > len(cells) / 2 for cells in table.cells):
            inputs = [1 if table.holds_numbers(0) else 0]  # a pair, or an id and a text
    yield from map(InputError, faults)
    for origin, text in zip(table.origins, _joined_texts(table, inputs)):
        yield (origin, text) if text else InputError(f"{origin} has no text")
