"""What `explain()` returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class StepReport(NamedTuple):
    name: str
    op: str
    implementation: str
    fused: tuple[str, ...]
    scratchpad_bytes: int
    workspace_bytes: int
    output_bytes: int
    declined: tuple[str, ...] = ()


class Text(str):
    """Text that an interactive prompt shows as it prints."""

    def __repr__(self) -> str:
        return str(self)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns under a header row; numbers go to the right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = [">" if isinstance(cell, int) else "<" for cell in rows[-1]]
    return "\n".join(
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)).rstrip()
        for row in cells
    )


class Explanation(Text):
    """A plan as a table, with its figures as attributes."""

    architecture: str
    steps: Sequence[StepReport]
    arena_bytes: int
    passed_over: Mapping[str, str]

    def __new__(
        cls,
        architecture: str,
        steps: Sequence[StepReport],
        arena_bytes: int,
        passed_over: Mapping[str, str] | None = None,
    ) -> "Explanation":
        header = ("step", "op", "implementation", "fused", "scratchpad bytes", "workspace bytes", "output bytes")
        lines = [
            f"architecture: {architecture}",
            *(f"passed over {name}: {reason}" for name, reason in (passed_over or {}).items()),
            table([header, *((*step[:3], ", ".join(step.fused) or "-", *step[4:7]) for step in steps)]),
            *(f"{step.name}: {reason}" for step in steps for reason in step.declined),
            f"arena: {arena_bytes:,} bytes",
        ]
        self = super().__new__(cls, "\n".join(lines))
        self.architecture, self.steps, self.arena_bytes = architecture, steps, arena_bytes
        self.passed_over = passed_over or {}
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.architecture, self.steps, self.arena_bytes, self.passed_over
