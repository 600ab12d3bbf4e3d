"""Draws each workload's speed-up over PyTorch's best as an SVG bar chart."""

from __future__ import annotations

import math
from html import escape

LABEL_WIDTH, BAR_ROOM, ROW_HEIGHT, TOP = 190, 470, 22, 50


def bar_chart(device: str, speedups: dict[str, float]) -> str:
    most = max(2, math.ceil(max(speedups.values())))
    bottom = TOP + ROW_HEIGHT * len(speedups)

    def x_of(speedup: float) -> float:
        return round(LABEL_WIDTH + BAR_ROOM * speedup / most, 1)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABEL_WIDTH + BAR_ROOM + 60}" '
        f'height="{bottom + 30}" font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 25, f"PyTorch's best time over Ingot's, on an {device}. Longer is better."),
    ]
    for row, (name, speedup) in enumerate(speedups.items()):
        y, width = TOP + ROW_HEIGHT * row, round(x_of(speedup) - LABEL_WIDTH, 1)
        parts += [
            text(LABEL_WIDTH - 8, y + 13, name, "end"),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width}" height="16" fill="#c8862b"/>',
            text(x_of(max(speedup, 1)) + 6, y + 13, f"{speedup:.2f}"),
        ]
    parts.append(f'<path d="M{x_of(1)} {TOP - 6}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>')
    parts += [text(x_of(tick), bottom + 16, f"{tick}x", "middle") for tick in range(most + 1)]
    return "\n".join([*parts, "</svg>", ""])
