"""A prototxt, read with no schema: each of Caffe's forks has its own, and what we lack must be refused by name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..._formats.errors import InputError
from ..limits import MAX_NESTING, within

_TOKEN = re.compile(
    r"""(?:\s|\#[^\n]*)*+
    (?: (?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+') | (?P<word>[\w.+-]+) | (?P<mark>.|\Z) )""",
    re.X,
)
_ESCAPE = re.compile(rb"\\([0-3]?[0-7]{1,2}|x[0-9a-fA-F]{1,2}|.)")
_CLOSERS = {"{": "}", "<": ">"}
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}


class Message(dict[str, list[Any]]):
    """Each field's values in order. A word, such as an enum's, is a string."""

    def all(self, name: str) -> list[Any]:
        return self.get(name, [])

    def one(self, name: str, default: Any = None) -> Any:
        """A value of the same kind as `default`, if that is given."""
        value = self.get(name, [default])[-1]
        kinds = {bool: (bool, int), float: (float, int)}.get(type(default), (type(default),))
        if default is not None and type(value) not in kinds:
            wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
            raise InputError(f"`{name}` must be {wanted.get(type(default), 'a block in braces')}, not {value!r}")
        return value

    def block(self, name: str) -> Message:
        return self.one(name, Message())

    def blocks(self, name: str) -> list[Message]:
        return [Message({name: [value]}).block(name) for value in self.all(name)]


def _unescaped(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[0] in b"01234567" or len(code) > 1:
        return bytes([int(code[1:], 16) if code[:1] == b"x" else int(code, 8)])
    return {b"n": b"\n", b"t": b"\t", b"r": b"\r"}.get(code, code)


def _word(word: str) -> Any:
    if word in _TRUTHS:
        return _TRUTHS[word]
    try:
        return int(word, 16 if "x" in word.lower() else 10)
    except ValueError:
        try:
            return float(word if word.lower().endswith("inf") else word.rstrip("fF"))
        except ValueError:
            return word


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches: Iterator[re.Match[str]] = _TOKEN.finditer(text)
        self.match = next(self.matches)

    def advance(self) -> re.Match[str]:
        passed, self.match = self.match, next(self.matches, self.match)
        return passed

    def skip(self, *marks: str) -> bool:
        return self.match["mark"] in marks and bool(self.advance())

    def error(self, wanted: str) -> InputError:
        if self.match["mark"] == "":
            return InputError(f"it is truncated: it ends where {wanted} should follow")
        line, found = self.text.count("\n", 0, self.match.end()) + 1, self.match[self.match.lastgroup or 0]
        if found in "\"'" and "\n" not in self.text[self.match.end() :]:
            return InputError("it is truncated: it ends within a quotation")
        return InputError(f"line {line} has {found[:40]!r} where {wanted} should be")

    def message(self, closer: str, depth: int) -> Message:
        within(depth, MAX_NESTING, "the nesting of its blocks")
        message = Message()
        while not self.skip(closer):
            if not self.match["word"]:
                raise self.error(f"a field's name or `{closer}`" if closer else "a field's name")
            name = self.advance()["word"]
            if not self.skip(":") and self.match["mark"] not in (*_CLOSERS, "["):
                raise self.error(f"a colon after `{name[:40]}`")
            if self.skip("["):
                while not self.skip("]"):
                    message.setdefault(name, []).append(self.value(depth))
                    self.skip(",")
            else:
                message.setdefault(name, []).append(self.value(depth))
            self.skip(",", ";")
        return message

    def value(self, depth: int) -> Any:
        if self.match["mark"] in _CLOSERS:
            return self.message(_CLOSERS[self.advance()["mark"]], depth + 1)
        if self.match["word"]:
            return _word(self.advance()["word"])
        if not self.match["text"]:
            raise self.error("a value")
        parts = []
        while self.match["text"]:
            parts.append(_ESCAPE.sub(_unescaped, self.advance()["text"][1:-1].encode()))
        return b"".join(parts).decode(errors="replace")


def parse(text: str) -> Message:
    return _Parser(text).message("", 0)
