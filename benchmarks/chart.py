"""The manual's bar chart."""

from html import escape
from pathlib import Path

from benchmarks.lab import Cost

_LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 190, 420, 44


def draw_costs(path: Path, title: str, costs: dict[str, Cost]) -> None:
    scale = _BAR_WIDTH / max(max(cost.seconds, cost.cpu_seconds) for cost in costs.values())
    parts = [f'<text x="10" y="24" font-weight="bold">{escape(title)} (shorter is better)</text>']
    for row, (name, cost) in enumerate(costs.items()):
        top = 42 + row * _ROW_HEIGHT
        colour = "#6b7280" if name.startswith("SQL") else "#1f6fb2"
        parts.append(f'<text x="{_LABEL_WIDTH - 10}" y="{top + 15}" text-anchor="end">{escape(name)}</text>')
        for y, height, opacity, seconds, unit, size in (
            (top, 20, 1, cost.seconds, "s", 13),
            (top + 22, 10, 0.35, cost.cpu_seconds, "CPU s", 11),
        ):
            width = seconds * scale
            parts += [
                f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}" '
                f'opacity="{opacity}"/>',
                f'<text x="{_LABEL_WIDTH + width + 6:.0f}" y="{y + height / 2 + 4:.0f}" font-size="{size}">'
                f"{seconds:.1f} {unit}</text>",
            ]
    width, height = _LABEL_WIDTH + _BAR_WIDTH + 90, 46 + len(costs) * _ROW_HEIGHT
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#111827">'
    )
    path.write_text(
        "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
    )
