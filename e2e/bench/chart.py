"""The mirror benchmark's bar chart, as SVG."""

from collections.abc import Iterator
from typing import Any

Figures = dict[str, dict[str, dict[str, Any]]]

_PANELS = (
    ("CPU seconds to converge", "converge", "cpu_s"),
    ("CPU seconds to restart", "restart", "cpu_s"),
    ("CPU seconds of churn", "churn", "cpu_s"),
    ("Peak MiB while converging", "converge", "peak_rss_mib"),
)
_COLORS = {"ctrlrt": "#1f6feb", "bare": "#8c959f", "kopf": "#8c959f"}
_WIDTH, _HEIGHT, _LONGEST_BAR = 380, 110, 250


def draw(figures: Figures, count: int) -> str:
    shapes = "\n".join(shape for number, panel in enumerate(_PANELS) for shape in _panel(figures, number, *panel))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _WIDTH}" height="{2 * _HEIGHT + 40}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="white"/>\n'
        f'<text x="10" y="22" font-weight="bold">Mirroring {count:,} Widgets (less is better)</text>\n'
        f"{shapes}\n</svg>\n"
    )


def _panel(figures: Figures, number: int, title: str, phase: str, figure: str) -> Iterator[str]:
    left, top = 10 + number % 2 * _WIDTH, 52 + number // 2 * _HEIGHT
    values = {name: figures[name][phase][figure] for name in _COLORS if name in figures}
    yield f'<text x="{left}" y="{top}">{title}</text>'
    for row, (name, value) in enumerate(values.items(), 1):
        y, width = top + 24 * row, round(_LONGEST_BAR * value / max(values.values()))
        yield f'<text x="{left}" y="{y}">{name}</text>'
        yield f'<rect x="{left + 45}" y="{y - 14}" width="{width}" height="18" fill="{_COLORS[name]}"/>'
        yield f'<text x="{left + 51 + width}" y="{y}">{value:g}</text>'
