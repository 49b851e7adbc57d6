"""Why a request gets no answer, in terms that HTTP and gRPC both have."""

from __future__ import annotations

import enum


class Fault(enum.Enum):
    """HTTP's status, and the name of gRPC's."""

    BAD = 400, "INVALID_ARGUMENT"
    NO_KEY = 401, "UNAUTHENTICATED"
    UNKNOWN = 404, "NOT_FOUND"
    WRONG_METHOD = 405, "UNIMPLEMENTED"
    SLOW = 408, "DEADLINE_EXCEEDED"
    TOO_LARGE = 413, "RESOURCE_EXHAUSTED"
    BUSY = 429, "RESOURCE_EXHAUSTED"
    GONE = 499, "CANCELLED"
    BROKEN = 500, "INTERNAL"
    UNAVAILABLE = 503, "UNAVAILABLE"
    LATE = 504, "DEADLINE_EXCEEDED"

    def __init__(self, status: int, code: str) -> None:
        self.status, self.code = status, code


class Refusal(Exception):
    def __init__(self, message: str, fault: Fault = Fault.BAD) -> None:
        # A message may quote a client, and gRPC carries it in a header of limited size.
        self.message, self.fault = message[:600].encode("utf-8", "backslashreplace").decode(), fault
        super().__init__(self.message)

    def __reduce__(self) -> tuple[type, tuple[str, Fault]]:
        return Refusal, (self.message, self.fault)


def quoted(value: object) -> str:
    """What a client sent, cut short. A container is only named, since it may be nested without end."""
    if isinstance(value, (list, dict)):
        return "a list" if isinstance(value, list) else "an object"
    return "null" if value is None else repr(value[:60] if isinstance(value, (str, bytes)) else value)[:80]
