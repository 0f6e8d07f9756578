"""All cases of the contract."""

from dataclasses import replace

from . import dense_cases, generic_cases, image_cases, sequence_cases

_OPEN = [*dense_cases.CASES, *image_cases.CASES, *sequence_cases.CASES, *generic_cases.CASES]

# Imported models and time-first primitives have no open event count.
_FIXED = dict.fromkeys([*_OPEN[5::13], *(case for case in _OPEN if "-then-" in case.name)])
CASES = [*_OPEN, *(replace(case, name=f"{case.name}-fixed", fixed=True) for case in _FIXED)]
TRAINED = [case for case in CASES if case.trains]
