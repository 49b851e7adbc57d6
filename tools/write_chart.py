"""Draw docs/speed.svg from the lines that `coldpress bench --all --json` prints.

python tools/write_chart.py RESULTS.jsonl
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from coldpress._bench.measuring import ratios

LEFT, UNIT, ROW, TOP = 190, 130, 20, 34
FASTER, SLOWER = "#2a78b5", "#c8502d"


def chart(rows: dict[str, float]) -> str:
    most, bottom = int(max(rows.values())) + 1, TOP + ROW * len(rows)
    width = LEFT + UNIT * most + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 26}" font-family="sans-serif" '
        'font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-size="14">Compiled Coldpress against the fastest peer</text>',
    ]
    for number, (name, ratio) in enumerate(rows.items()):
        y, colour = TOP + ROW * number, FASTER if ratio >= 1 else SLOWER
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y + 2}" width="{UNIT * ratio:.0f}" height="{ROW - 5}" fill="{colour}"/>',
            f'<text x="{LEFT + UNIT * max(ratio, 1) + 5:.0f}" y="{y + 13}">{ratio:.2f}x</text>',
        ]
    parts.append(f'<path d="M{LEFT + UNIT} {TOP - 4}V{bottom + 4}" stroke="black"/>')
    parts.append(f'<text x="{LEFT + UNIT}" y="{bottom + 18}" text-anchor="middle">as fast</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    results = [item for line in Path(sys.argv[1]).read_text().splitlines() for item in json.loads(line).items()]
    results.sort(key=lambda item: not item[0].startswith("train"))
    page = chart({name: ratios(found)["compiled"] for name, found in results})
    (Path(__file__).parents[1] / "docs" / "speed.svg").write_text(page)
