"""The HTML page. It holds its pictures, runs no script and fetches nothing."""

import base64
import io
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; background: #f3f5f8; margin: 0 }
main { max-width: 1320px; margin: auto; padding: 20px 24px 40px }
h1 { margin: 0 0 14px; font-size: 26px } h2 { margin: 0; font-size: 16px }
dl { display: flex; flex-wrap: wrap; gap: 12px; margin: 0 0 12px }
dl div, section { background: white; border: 1px solid #dde2ea; border-radius: 8px; padding: 12px 16px; min-width: 0 }
dl div { flex: 1 1 98px; display: flex; flex-direction: column-reverse; justify-content: flex-end }
dd { margin: 0; font-size: 24px; font-weight: 600 } dt, p { color: #566074; font-size: 13px; margin: 0 }
.grid { display: flex; flex-wrap: wrap; gap: 12px }
section { flex: 1 1 340px } section.wide { flex: 2 1 726px }
img { display: block; width: 100%; margin: 8px auto 0 } pre { overflow-x: auto; font-size: 12px }
"""

_CAPTIONS = {
    "roc": ("ROC curve", "With event weights; each class against the rest."),
    "scores": ("Scores and overtraining", "Points that stray from their area are a sign of overtraining."),
    "loss": ("Loss", "The weighted mean over the events of each epoch."),
    "rejection": ("Background rejection", "The ROC curve, where little background passes."),
    "confusion": ("Confusion matrix", "Shares of each true class, by weight."),
    "residuals": ("Residuals", "Their distribution, and how they depend on the true value."),
    "importance": ("Permutation importance", "Correlated variables can stand in for each other."),
    "inputs": ("Inputs", "Test events before any transform, without the outermost 0.2% at each end."),
    "correlations": ("Linear correlations", "Of the test events' inputs, with weights."),
}


def shown(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:#.4g}"


def page(title: str, metrics: Mapping[str, float], figures: Mapping[str, Any], model: str) -> str:
    cards = (f"<div><dt>{escape(name)}</dt><dd>{shown(value)}</dd></div>" for name, value in metrics.items())
    sections = [_section(*_CAPTIONS[name], figure) for name, figure in figures.items()]
    sections.append(f"<section><h2>Model</h2><pre>{escape(model)}</pre></section>")
    return _lines(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style></head>",
            f"<body><main><h1>{escape(title)}</h1><dl>{_lines(cards)}</dl>",
            f'<div class="grid">{_lines(sections)}</div></main></body></html>',
        ]
    )


def _section(heading: str, note: str, figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", dpi=144, metadata=dict.fromkeys(("Date", "Creator")))
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    inches = figure.get_figwidth()
    return (
        f'<section class="{"wide" if inches > 6 else "narrow"}"><h2>{heading}</h2><p>{note}</p>'
        f'<img alt="{heading}" style="max-width: {inches * 96:.0f}px" src="{source}"></section>'
    )


def _lines(parts: Iterable[str]) -> str:
    return "\n".join(parts) + "\n"
