"""Text data that is made by rule."""

import datetime
import random

_SPELLINGS = [
    "{d} {B} {Y}", "{B} {d}, {Y}", "{d} {b} {Y}", "{b}. {d} {Y}", "{A}, {B} {d}, {Y}", "{a} {d} {b} {Y}",
    "{m}/{d}/{Y}", "{dd}.{mm}.{Y}", "the {nth} of {B} {Y}", "{B} {nth}, {Y}", "{Y}年{m}月{d}日",
]  # fmt: skip


def dates(count, seed=0):
    """Pairs of a date as someone might write it, and in ISO's form."""
    chance = random.Random(seed)
    for _ in range(count):
        day = datetime.date(1950, 1, 1) + datetime.timedelta(chance.randrange(36_500))
        ending = "th" if 10 < day.day < 20 else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")
        fields = {name: day.strftime(f"%{name[0]}") for name in ("A", "a", "B", "b", "Y", "dd", "mm")}
        spelled = chance.choice(_SPELLINGS).format(**fields, d=day.day, m=day.month, nth=f"{day.day}{ending}")
        yield chance.choice([str, str, str.lower, str.upper])(spelled), day.isoformat()


def reviews(count, seed=0):
    chance = random.Random(seed)
    for _ in range(count):
        label = chance.choice(["good", "bad"])
        word = chance.choice({"good": ["great", "lovely", "很好"], "bad": ["awful", "broken", "太差"]}[label])
        thing, when = chance.choice(["food", "film", "phone", "酒店"]), chance.randrange(40)
        yield f"The {thing} was {word} on day {when}.", label


def sentences(count, seed=0):
    """Lists of tokens with their BIO tags."""
    chance = random.Random(seed)
    for _ in range(count):
        name = "".join(chance.choices("abdeilmnor", k=4)).title()
        place = chance.choice([["Paris"], ["New", "York"], ["Lima"]])
        verb = chance.choice([["left"], ["flew", "to"], ["saw"]])
        yield [name, *verb, *place, "."], ["B-PER", *["O"] * len(verb), *["B-LOC", "I-LOC"][: len(place)], "O"]


def write_rows(path, rows, header=""):
    path.write_text(header + "".join("\t".join(row) + "\n" for row in rows), "utf-8")
    return path


def write_tagged(path, tagged):
    lines = ("".join(f"{token} {tag}\n" for token, tag in zip(*sentence)) for sentence in tagged)
    path.write_text("\n".join(lines), "utf-8")
    return path
