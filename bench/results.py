"""The figures of a run, as tables of ratios."""

import json
import statistics

from tmva_dnn.backends.explanation import table

US = "tmva_dnn"


class Results:
    """Less is better in every figure. A ratio is the best other contender's figure over ours.

    With a `path`, figures add to those that earlier runs left there, so that a suite can be run in parts.
    """

    def __init__(self, path=None):
        self._path = path
        self._kinds = json.loads(path.read_text()) if path and path.exists() else {}

    def add(self, kind, row, contender, value, unit):
        self._kinds.setdefault(f"{kind} ({unit})", {}).setdefault(str(row), {})[contender] = value
        if self._path:
            self._path.write_text(json.dumps(self._kinds, indent=1))

    def tables(self):
        for title, rows in self._kinds.items():
            contenders = list(dict.fromkeys(name for figures in rows.values() for name in figures))
            ratios = {row: ratio(figures) for row, figures in rows.items()}
            lines = [(title, *contenders, "ratio")]
            for row, figures in rows.items():
                lines.append((row, *(_number(figures.get(name)) for name in contenders), _number(ratios[row])))
            known = list(filter(None, ratios.values()))
            if len(known) > 1:
                lines.append(("geometric mean", *[""] * len(contenders), _number(statistics.geometric_mean(known))))
                worst = min(filter(ratios.get, ratios), key=ratios.get)
                lines.append((f"worst: {worst}", *[""] * len(contenders), _number(ratios[worst])))
            yield table(lines)


def ratio(figures):
    others = [value for name, value in figures.items() if name != US]
    return min(others) / figures[US] if others and figures.get(US) else None


def _number(value):
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
