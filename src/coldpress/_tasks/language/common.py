"""What the language tasks share: choosing a network, holding out data, and finding the texts to predict from."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..._formats.errors import InputError
from ..._formats.tables import row_table
from ..._formats.text import numbered_lines, standard_input
from .. import networks, sources
from ..splitting import split_around
from ..task import Array, Item, Record, Request, Task

_FILE_NAME = re.compile(
    r".+\.(txt|text|md|[ct]sv|jsonl?|ndjson|xlsx?|ods|parquet|conllu?|gz|png|jpe?g)|(\.{0,2}|~)/[\w./-]+|[\w./-]+/",
    re.I,
)


def _is_meant_as_a_file(argument: str) -> bool:
    """It looks like a path, or lies in a folder that exists, or a file has its name with another ending."""
    if len(argument) > 255 or "://" in argument or "\0" in argument:
        return False
    folder, (stem, suffix) = os.path.dirname(argument), os.path.splitext(argument)
    has_twin = bool(suffix[1:].isalnum() and glob.glob(f"{glob.escape(stem)}.*"))
    return bool(_FILE_NAME.fullmatch(argument)) or os.path.isdir(folder) or has_twin


def tell_of_cuts(say: Callable[[str], None], most: int, *lengths: Array) -> None:
    if count := sum(int((each >= most).sum()) for each in lengths):
        say(f"Only the first {most} tokens of a text are read; texts that long: {count:,}")


def held_out(
    request: Request, parts: Sequence[sources.Part], keys: Sequence[Hashable], labels: Sequence[str] | None = None
) -> list[Array]:
    """Indices for training, validation and test. Repeats stay together, unless the data's own parts separate them."""
    splits = split_around(parts, request.seed, labels, keys)
    if repeats := sum(len(part) - len({keys[n] for n in part}) for part in splits):
        request.say(f"Repeats of other examples: {repeats:,}. Each stays in the same split as its twin")
    learned = {keys[n] for n in splits[0]}
    if leaked := sum(keys[n] in learned for n in splits[2]):
        request.say(f"Test examples that are also in the training data, which flatters the result: {leaked:,}")
    return splits


def as_text(raw: Any) -> str:
    if not isinstance(raw, str):
        raise InputError(f"this run takes texts, not a {type(raw).__name__}")
    return raw


class LanguageTask(Task):
    choices: ClassVar[tuple[str, ...]]  # the built-in ones, with the default first
    pretrained_network: ClassVar[str | None] = None
    sizes: Record  # the network's arguments
    columns: list[str]  # of the table that it was trained on, if it had a header

    @classmethod
    def chosen_network(cls, request: Request) -> str:
        name = request.model and request.model.lower()
        if request.pretrained is not None:
            if cls.pretrained_network is None:
                raise InputError(f"--pretrained is not implemented for the task {cls.name!r}")
            if name not in (None, cls.pretrained_network):
                raise InputError(f"--pretrained brings its own network, so leave out --model {request.model}")
            return cls.pretrained_network
        if name is None or name in cls.choices:
            return name or cls.choices[0]
        if networks.is_own(request.model):
            return networks.OWN
        hint = "; for a pretrained one, give --pretrained NAME" if cls.pretrained_network else ""
        choices = ", ".join([*cls.choices, "FILE.py:NAME"])
        raise InputError(f"there is no model named {request.model!r} for this task; the choices are: {choices}{hint}")

    def is_location(self, given: Any) -> bool:
        return isinstance(given, os.PathLike)

    def several(self, given: Any) -> Iterable[Any]:
        """Of a data frame or a dict, the columns of texts that training had."""
        is_row = isinstance(given, Mapping)
        rows = given.to_dict("records") if hasattr(given, "columns") else [given] if is_row else super().several(given)
        return (self._text_of(row) if isinstance(row, Mapping) else row for row in rows)

    def _text_of(self, row: Mapping[Any, Any]) -> str:
        table = row_table(row)
        if len(self.columns) < 2 and len(row) != 1:
            raise InputError("this run knows no names of columns, so give it the texts alone")
        places = [0] if len(row) == 1 else map(table.column, self.columns[:-1])
        return "\n".join(cell for place in places if (cell := table.cells[place][0]) not in ("", "nan"))

    def texts_in(self, path: Path) -> Iterator[Item | InputError]:
        for found in sources.read_texts(path, self.columns):
            if isinstance(found, InputError):
                yield found
            else:
                (file, line), text = found
                yield Item({"file": file, "line": line or None, "text": text}, text)

    def items(self, argument: str) -> Iterator[Item | InputError]:
        try:
            if argument == "-":
                for number, line in numbered_lines(standard_input()):
                    yield Item({"file": "-", "line": number, "text": line}, line)
            elif os.path.lexists(argument):
                yield from self.texts_in(Path(argument))
            elif not argument.strip():
                yield InputError("a text is empty")
            elif _is_meant_as_a_file(argument):
                yield InputError(
                    f"{argument}: there is no such file; if it is a text, pass it on the standard input, as -"
                )
            else:
                yield Item({"text": argument}, argument)
        except InputError as error:
            yield error
