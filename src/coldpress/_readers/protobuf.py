"""Protobuf, binary and text, from a compact schema that lists only the fields that we read.

    SCHEMA = Schema('''
        Phase = TRAIN 0, TEST 1
        Blob: 7 shape Shape, 5 data float*, 1 count int32 = 4,
            2 phase Phase = TEST
        Shape: 1 dim int64*
    ''')
    blob = SCHEMA.binary("Blob", source.data)

A star marks a repeated field, packed or not. Write a map as a repeated message of `1 key` and `2 value`. Fields have
presence, as in proto2. In a binary file, an enum's unknown value reads as absent, so use int32 where that matters.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from .._formats.errors import InputError
from .._formats.extras import required
from .files import fields

_ENTRY = re.compile(r"^\s*(\w+)\s*([:=])", re.M)
_FIELD = re.compile(r"(\d+) (\w+) (\w+)(\*?)(?: = (.*))?")


class Schema:
    def __init__(self, text: str) -> None:
        self._text = text

    @functools.cached_property
    def _pool(self) -> Any:
        descriptors = required("google.protobuf.descriptor_pb2")
        file = descriptors.FileDescriptorProto(name="schema", syntax="proto2")
        parts = _ENTRY.split(self._text)[1:]
        entries = list(zip(parts[::3], parts[1::3], parts[2::3]))
        # Each enum lies in a message of its own, so that two may use the same word.
        targets = {name: f".{name}.Value" if mark == "=" else f".{name}" for name, mark, _ in entries}
        for name, mark, body in entries:
            message = file.message_type.add(name=name)
            items = [" ".join(item.split()) for item in body.split(",") if item.strip()]
            if mark == "=":
                values = [{"name": word, "number": int(number)} for word, number in map(str.split, items)]
                message.enum_type.add(name="Value", value=values)
                continue
            for item in items:
                if (match := _FIELD.fullmatch(item)) is None:
                    raise SyntaxError(f"{item!r} in {name} is not a field")
                number, field_name, kind, star, default = match.groups()
                field = message.field.add(name=field_name, number=int(number), default_value=default)
                field.label = field.LABEL_REPEATED if star else field.LABEL_OPTIONAL
                if kind in targets:
                    field.type_name = targets[kind]
                    field.type = field.TYPE_MESSAGE if targets[kind] == f".{kind}" else field.TYPE_ENUM
                else:
                    field.type = getattr(field, f"TYPE_{kind.upper()}")
        pool = required("google.protobuf.descriptor_pool").DescriptorPool()
        pool.Add(file)
        return pool

    def new(self, name: str, /, **values: Any) -> Any:
        factory = required("google.protobuf.message_factory")
        return factory.GetMessageClass(self._pool.FindMessageTypeByName(name))(**values)

    def binary(self, name: str, data: Any) -> Any:
        return parse_into(self.new(name), data)

    def text(self, name: str, text: str, *, skip_unknown: bool = False) -> Any:
        text_format, message = required("google.protobuf.text_format"), self.new(name)
        try:
            return text_format.Merge(text, message, allow_unknown_field=skip_unknown)
        except text_format.ParseError as error:
            cut = text.count("{") > text.count("}")
            raise InputError(f"it is {'truncated' if cut else 'not understood'}: {str(error)[:300]}") from None
        except RecursionError:
            raise InputError("it is nested too deeply") from None


def parse_into(message: Any, data: Any) -> Any:
    try:
        message.ParseFromString(bytes(data))
    except required("google.protobuf.message").DecodeError:
        found = fields(data, most=1 << 20)
        if found and found[-1].cut:
            raise InputError(f"it is truncated: it ends after {len(data):,} bytes, within a record") from None
        raise InputError("it is damaged, truncated or nested too deeply: its records cannot be decoded") from None
    return message
