"""How a model is to be run. None of this is stored in model files."""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

from ..errors import OptionError, nearest, whole


class LimitError(OptionError):
    """Nothing fits the `scratchpad_limit`."""

    def __init__(self, limit: int | None, least: float, where: str = "") -> None:
        super().__init__(limit, least, where)
        self.least = least

    def __str__(self) -> str:
        limit, least, where = self.args
        return f"{where}scratchpad_limit={limit} is too small; the least that would do is {least} bytes"


@dataclass(frozen=True)
class Options:
    """Each architecture honours an option or refuses it by name; see docs/architectures.md."""

    threads: int | None = None
    device: int | None = None
    precision: str = "full"
    conv_forward: str = "auto"
    conv_backward_data: str = "auto"
    conv_backward_filter: str = "auto"
    scratchpad_limit: int | None = None
    data_limit: int | None = None
    debug: bool = field(default_factory=lambda: os.environ.get("TMVA_DNN_DEBUG", "0") not in ("", "0"))

    def __post_init__(self) -> None:
        for name, least in (("threads", 1), ("device", 0), ("scratchpad_limit", 0), ("data_limit", 0)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole(name, getattr(self, name), least))
        if not isinstance(self.debug, bool):
            raise OptionError(f"debug must be True or False, not {self.debug!r}")

    def changed(self, **changes: Any) -> "Options":
        known = [option.name for option in dataclasses.fields(self)]
        for name in changes:
            if name not in known:
                raise OptionError(f"unknown option {name!r}{nearest(name, known)}")
        return dataclasses.replace(self, **changes)

    def allow(self, architecture: str, **choices: tuple[object, ...]) -> None:
        """Refuse any of the named options whose value is not among its choices."""
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                takes = ", ".join(map(repr, allowed))
                raise OptionError(f"{architecture} cannot honour {name}={getattr(self, name)!r}; it takes {takes}")

    def allow_convolutions(self, architecture: str, *algorithms: str) -> None:
        names = ("conv_forward", "conv_backward_data", "conv_backward_filter")
        self.allow(architecture, **dict.fromkeys(names, ("auto", *algorithms)))
