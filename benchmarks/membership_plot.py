"""Draws what membership_classifiers.py measured: `python benchmarks/membership_plot.py OUT FILE.svg`."""

import json
import sys
from pathlib import Path

from leakgauge.reports.plots import roc_points

PANELS = {
    "resnet": "ResNet-18, three epochs",
    "vit": "ViT-Ti, three epochs",
    "convnext": "ConvNeXt, one epoch",
}
LINES = {"leakgauge": ("leakgauge", "#c0392b"), "peer": ("RMIA or LiRA", "#2563a8"), "loss": ("Loss", "#888")}
DECADES, PANEL_WIDTH = 2, 128


def panel(title: str, found: dict) -> str:
    parts = [f'<text x="50" y="-4" font-weight="bold">{title}</text>']
    for step in range(DECADES + 1):
        at, share = 100 * step / DECADES, f"{100 / 10 ** (DECADES - step):g}%"
        parts += [
            f'<path d="M{at} 0v100M0 {at}h100" stroke="#ddd" stroke-width=".4"/>',
            f'<text x="{at}" y="106">{share}</text><text x="-8" y="{101.5 - at}">{share}</text>',
        ]
    parts += [
        '<path d="M0 100L100 0" stroke="#aaa" stroke-width=".4" stroke-dasharray="2"/>',
        '<text x="50" y="113">Others wrongly flagged</text>',
        '<text transform="rotate(-90)" x="-50" y="-16">Training images found</text>',
    ]
    for row, (who, (name, colour)) in enumerate(LINES.items()):
        points = roc_points([point for point in found[who]["roc"] if point[0] >= 0.01], DECADES)
        parts += [
            f'<polyline points="{points}" fill="none" stroke="{colour}"/>',
            f'<text x="98" y="{83 + 6.5 * row}" text-anchor="end" fill="{colour}">'
            f"{name}, AUC {found[who]['auc']:.2f}</text>",
        ]
    return "\n".join(parts)


def main(out: Path, file: Path) -> None:
    panels = [
        f'<g transform="translate({22 + PANEL_WIDTH * place} 11)">'
        f"{panel(title, json.loads((out / f'{name}.json').read_text()))}</g>"
        for place, (name, title) in enumerate(PANELS.items())
    ]
    file.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {PANEL_WIDTH * len(panels) + 4} 128" '
        'font-family="sans-serif" font-size="4.5" text-anchor="middle">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{"\n".join(panels)}\n</svg>\n'
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
