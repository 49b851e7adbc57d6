"""What a table's cells mean: gaps, numbers, dates and labels, as people spell them."""

from __future__ import annotations

import collections
import datetime
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any


class Exact(str):
    """A number that its file stored as one, so that its point is a decimal point."""

    __slots__ = ()


_NO_VALUE = frozenset(("", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "?", "\\n", "#n/a", "(blank)"))
_SHEET_ERRORS = frozenset(("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"))
_GAPS = _NO_VALUE | _SHEET_ERRORS | {"none", "nil", "missing", "-", "--", "\u2013", "\u2014", ".", "缺失", "无", "空"}
_AROUND = re.compile(r"^([-+]?)\s*[$€£¥]\s*|\s*[$€£¥元%]$")
_INFINITY = re.compile(r"[-+]?(inf|Inf|Infinity|∞)")
_SPACERS = " '\u2019"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d\d)*(?:[{other}{_SPACERS}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {".": str.maketrans("", "", "," + _SPACERS), ",": str.maketrans(",", ".", "." + _SPACERS)}
_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
           "november", "december")  # fmt: skip
_TIME = r"(?:[T ,]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?\s*([ap]m)?\s*(?:Z|UTC|([-+]\d\d):?(\d\d)?)?)?"
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. 年]+(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月]+(\d{1,4})日?" + _TIME,
    re.IGNORECASE | re.ASCII,
)


def cell_of(value: Any) -> str:
    """A value from a file that has types."""
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return Exact(int(value) if value.is_integer() and abs(value) < 1e15 else value)
    if isinstance(value, datetime.timedelta):
        return cell_of(value.total_seconds())
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, datetime.datetime) and value.tzinfo is None and value.time() == datetime.time():
        return str(value.date())
    return Exact(value) if hasattr(value, "as_integer_ratio") else str(value)


def is_gap(cell: str) -> bool:
    return len(cell) < 8 and cell.lower() in _GAPS


def name_key(name: str) -> str:
    """What is equal for names that differ only in case, spacing or the form of their letters."""
    return re.sub(r"[\s_\-\u200b]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def number(cell: str, mark: str = ".") -> float | None:
    """With `mark` as the decimal mark. Grouped digits, a currency sign and a per cent sign are understood."""
    if len(cell) > 64:
        return None
    if type(cell) is Exact:
        value = float(cell)
    else:
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
        if cell.startswith("(") and cell.endswith(")"):  # as accountants write
            cell = "-" + cell[1:-1]
        bare = _AROUND.sub(r"\1", cell.removeprefix("'"))
        if not _SPELLINGS[mark].fullmatch(bare):
            return None
        value = float(bare.translate(_PLAIN[mark])) / (100 if cell.endswith("%") else 1)
    return value if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return number(cell) is not None or number(cell, ",") is not None


def mostly_numbers(values: Sequence[str]) -> bool:
    """An infinity is no number to use, but its column is one of numbers."""
    counts = collections.Counter(values).items()
    found = sum(count for cell, count in counts if is_number(cell) or _INFINITY.fullmatch(cell))
    return found >= max(0.8 * len(values), 1)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells demand, or None if each reads with either, as 7 and 1,234 do."""
    lead = 0
    for cell in cells:
        if ("," in cell or "." in cell) and type(cell) is not Exact:
            lead += (number(cell) is not None) - (number(cell, ",") is not None)
            if abs(lead) == 50:
                break
    return None if lead == 0 else "." if lead > 0 else ","


def moment(cell: str, day_first: bool) -> datetime.datetime | None:
    """A date, with or without a time, in UTC if it names an offset. `day_first` settles such as 01/02/2024."""
    found = _DATE.fullmatch(cell) if len(cell) < 48 else None
    if found is None:
        return None
    first, second, third, hour, minute, seconds, half, zone_hours, zone_minutes = found.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (second.isdigit() and not day_first):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if month.isalpha():
        month = next((str(n) for n, name in enumerate(_MONTHS, 1) if name.startswith(month.lower())), "0")
    if len(year) not in (2, 4):
        return None
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    hours = int(hour or 0) if half is None else int(hour) % 12 + 12 * (half.lower() == "pm")
    offset = int(f"{zone_hours}{zone_minutes or '00'}") if zone_hours else 0
    try:
        local = datetime.datetime(century + int(year), int(month), int(day), hours, int(minute or 0), int(seconds or 0))
        return local - datetime.timedelta(hours=int(offset / 100), minutes=math.fmod(offset, 100))
    except (ValueError, OverflowError):
        return None


def label(cell: str) -> str | None:
    """One spelling for a class or a category, so that 1, 1.0 and 1,0 are the same. None if the cell names none.

    "None" and "-" are gaps among numbers, but may well be classes.
    """
    cell = cell if cell.isascii() or not cell.isdecimal() else unicodedata.normalize("NFKC", cell)
    lowered = cell.lower()
    if lowered in _NO_VALUE or lowered in _SHEET_ERRORS:
        return None
    if whole := re.fullmatch(r"\+?(-?\d+)(?:[.,]0{1,2}|\.0+)?", cell):
        return whole[1]
    if re.fullmatch(r"-?\d+,\d\d?", cell):
        return cell.replace(",", ".")
    return lowered if lowered in ("true", "false") else " ".join(unicodedata.normalize("NFC", cell).split())


def label_key(name: str) -> str:
    """What is equal for labels that differ only in case or in the width of their letters. One letter keeps its case."""
    return name if len(name) == 1 else unicodedata.normalize("NFKC", name).casefold()


def unified(labels: list[str]) -> list[str]:
    """Those with one key, all spelled as most of them are."""
    counts = collections.Counter(labels)
    usual = {label_key(each): each for each in sorted(counts, key=counts.__getitem__)}
    spellings = {each: usual[label_key(each)] for each in counts}
    return [spellings[each] for each in labels]
