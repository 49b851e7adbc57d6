"""A run's raw inputs and its answers, as tensors of strings and numbers."""

from __future__ import annotations

import base64
import binascii
import contextlib
import io
import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._formats.errors import InputError
from .._formats.images import read_image
from .._formats.text import decoded_text
from .._tasks.runs import Run
from .._tasks.task import Record
from .signatures import BYTES, DEFAULT, FILE, FREE, Array, Signature, Spec, strings

_MAX_TEXT = 1 << 20  # bytes of one text or row
_TABLE_MARKS = {b"PK\3\4": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls", b"PAR1": ".parquet"}


def takes_raw_inputs(run: Run) -> bool:
    return run._task.name != "style"  # it gives pictures, not answers


class Answerer:
    def __init__(self, run: Run, unbatched: str) -> None:
        """`unbatched` is the verdict on the run's network."""
        self._run, self._task = run, run._task
        self._holds = {"pictures": "picture", "table": "row"}.get(run._task.name, "text")
        self._columns = tuple(each.name for each in self._task.encoding.columns) if self._holds == "row" else ()  # type: ignore[attr-defined]
        self.examples = self._examples()
        alone = [self._records([each])[0] for each in self.examples]
        if not unbatched and not all(map(_agree, alone, self._records(self.examples))):
            unbatched = "an answer depends on how its input is padded"
        given = Spec("image" if self._holds == "picture" else self._holds, BYTES, (FREE,), self._holds)
        outputs = tuple(_spec(name, value) for name, value in alone[0].items())
        self.signature = Signature(DEFAULT, (given,), outputs, unbatched, self._columns)
        answers = Spec("answers", BYTES, (FREE,), "json")
        self.file_signature = Signature(FILE, (Spec("file", BYTES, (1,)),), (answers,), "it takes a whole file")

    def _examples(self) -> list[bytes]:
        if self._holds == "row":
            return [json.dumps(dict.fromkeys(self._columns, "")).encode()]
        if self._holds == "text":
            return [b"the", b"1 2 and a longer text than that, with more words in it"]
        Image.linear_gradient("L").save(file := io.BytesIO(), "PNG")
        return [file.getvalue()]

    def _raw(self, content: bytes) -> Any:
        if self._holds == "picture":
            with contextlib.suppress(binascii.Error):  # JSON cannot hold a picture's own bytes
                content = base64.b64decode(content, validate=True)
            try:
                return self._task.preprocessing.read(io.BytesIO(content))  # type: ignore[attr-defined]
            except InputError:
                read_image(io.BytesIO(content), name="the input")  # the same fault, with a name that a client knows
                raise
        if len(content) > _MAX_TEXT:
            raise InputError(f"a {self._holds} has {len(content):,} bytes, and the limit is {_MAX_TEXT:,}")
        if self._holds == "text":
            return decoded_text(content, "the text")
        try:
            row = json.loads(content)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, (dict, list)):
            raise InputError("a row must be a JSON object of cells by their columns' names, or a JSON list of cells")
        return row

    def _records(self, contents: Sequence[bytes]) -> list[Record]:
        step, records = self._task.scoring_batch, []
        for start in range(0, len(contents), step):
            records += self._task.answer(self._run.model, [*map(self._raw, contents[start : start + step])])
        return records

    def answers(self, arrays: Sequence[Array]) -> list[Array]:
        records = self._records(arrays[0].tolist())
        return [_column(spec, [record[spec.name] for record in records]) for spec in self.signature.outputs]

    def answers_to_file(self, arrays: Sequence[Array]) -> list[Array]:
        """A table's, read as `predict` reads it."""
        content = arrays[0][0]
        suffix = next((suffix for mark, suffix in _TABLE_MARKS.items() if content.startswith(mark)), ".csv")
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"table{suffix}")).write_bytes(content)
            try:
                records = self._run.predict([path])
            except InputError as error:
                raise InputError(str(error).replace(str(path), "the table").replace(path.name, "the table")) from None
        return [strings([json.dumps({k: v for k, v in each.items() if k != "file"}).encode() for each in records])]


def _agree(first: Record, second: Record) -> bool:
    return all(
        math.isclose(value, second[name], rel_tol=1e-3, abs_tol=1e-5) if type(value) is float else value == second[name]
        for name, value in first.items()
    )


def _spec(name: str, value: Any) -> Spec:
    if isinstance(value, float):
        return Spec(name, "float64", (FREE,))
    return Spec(name, BYTES, (FREE,), "text" if isinstance(value, str) else "json")


def _column(spec: Spec, values: Sequence[Any]) -> Array:
    if spec.dtype != BYTES:
        return np.array(values, spec.dtype)
    texts = values if spec.holds == "text" else [json.dumps(value, ensure_ascii=False) for value in values]
    return strings([text.encode("utf-8", "backslashreplace") for text in texts])
