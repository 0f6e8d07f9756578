"""The figures of a run, as tables of ratios."""

import json
import statistics

from tmva_dnn.backends.explanation import table

US = "tmva_dnn"
BF16 = "tmva_dnn_bf16"
NO_AMX = "tmva_dnn_no_amx"
OURS = (US, BF16, NO_AMX)


class Results:
    """Less is better in every figure. A ratio is the best other contender's figure over ours.

    With a `path`, figures add to those that earlier runs left there, so that a suite can be run in parts. The
    `condition` of this run ends its titles, and keeps its figures apart from those taken without it.
    """

    def __init__(self, path=None, condition=""):
        self._path, self._condition = path, condition
        self._kinds = json.loads(path.read_text()) if path and path.exists() else {}

    def add(self, kind, row, contender, value, unit):
        self._kinds.setdefault(self._title(kind, unit), {}).setdefault(str(row), {})[contender] = value
        if self._path:
            self._path.write_text(json.dumps(self._kinds, indent=1))

    def figures(self, kind, row, unit):
        """By contender."""
        return self._kinds.get(self._title(kind, unit), {}).get(str(row), {})

    def _title(self, kind, unit):
        return f"{kind}{self._condition} ({unit})"

    def tables(self):
        for title, rows in self._kinds.items():
            contenders = list(dict.fromkeys(name for figures in rows.values() for name in figures))
            ours = {"ratio": US} | {
                f"ratio of {name.removeprefix(US + '_')}": name for name in OURS[1:] if name in contenders
            }
            ratios = {row: [ratio(figures, name) for name in ours.values()] for row, figures in rows.items()}
            lines, blank = [(title, *contenders, *ours)], [""] * len(contenders)
            for row, figures in rows.items():
                lines.append((row, *map(_number, [*map(figures.get, contenders), *ratios[row]])))
            known = [row for row in rows if ratios[row][0]]
            if len(known) > 1:
                columns = zip(*map(ratios.get, known), strict=True)
                means = [statistics.geometric_mean(column) if all(column) else None for column in columns]
                worst = min(known, key=lambda row: ratios[row][0])
                lines.append(("geometric mean", *blank, *map(_number, means)))
                lines.append((f"worst: {worst}", *blank, *map(_number, ratios[worst])))
            yield table(lines)


def ratio(figures, ours=US):
    others = [value for name, value in figures.items() if name not in OURS]
    return min(others) / figures[ours] if others and figures.get(ours) else None


def _number(value):
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
