"""Names and phrases that span several tokens, in the BIO scheme and its kin: IOB, BIOES, BILOU and BMES."""

from __future__ import annotations

import re
from collections.abc import Sequence

_TAG = re.compile(r"O|[BIESLUM]([-_].+)?")


def marks_entities(tags: Sequence[str]) -> bool:
    return all(map(_TAG.fullmatch, tags)) and any(tag[0] in "BI" for tag in tags)


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each one's type, first token and the token after its last. As in CoNLL, a stray inner tag begins one."""
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for position, tag in enumerate(tags):
        mark, kind = tag[0], tag[2:]
        if mark in "IMEL" and kind == open_kind:
            found[-1] = (kind, found[-1][1], position + 1)
        elif mark != "O":
            found.append((kind, position, position + 1))
        open_kind = kind if mark in "BIM" else None
    return found


def entity_metrics(truths: Sequence[Sequence[str]], answers: Sequence[Sequence[str]]) -> dict[str, float]:
    """An entity counts only if its type and both of its ends are right."""
    true, given = ({(n, *each) for n, tags in enumerate(part) for each in entities(tags)} for part in (truths, answers))
    right = len(true & given)
    return {
        "entity_f1": 2 * right / max(len(true) + len(given), 1),
        "entity_precision": right / max(len(given), 1),
        "entity_recall": right / max(len(true), 1),
    }
