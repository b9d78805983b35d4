"""Draws the Python client's rows from the peers benchmark: chart.py < TABLE > docs/performance.svg"""

import sys
from html import escape

LEFT, BAR, ROW = 270, 330, 17

rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in sys.stdin if line.startswith("|")]
names = rows[0][1:-2]
shapes: list[str] = []
top = 6
for title, *cells in (row for row in rows[2:] if "Python" in row[0]):
    values = [float(cell) for cell in cells[: len(names)]]
    top += ROW + 8
    label = title.replace("`", "").replace(", Python", "")
    shapes.append(f'<text x="10" y="{top}" font-weight="bold">{escape(label)}</text>')
    for name, cell, value in zip(names, cells, values, strict=False):
        top += ROW
        width = max(1, BAR * value / max(values))
        colour = "#1a7f64" if name.startswith("shellfence") else "#a9b0b8"
        shapes.append(f'<text x="{LEFT - 8}" y="{top}" text-anchor="end">{escape(name)}</text>')
        shapes.append(f'<rect x="{LEFT}" y="{top - 11}" width="{width:.0f}" height="13" fill="{colour}"/>')
        shapes.append(f'<text x="{LEFT + width + 6:.0f}" y="{top}">{cell}</text>')

size = f'width="{LEFT + BAR + 60}" height="{top + 16}"'
print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
print(f'<rect {size} fill="white"/>', *shapes, "</svg>", sep="\n")
