"""All cases of the contract."""

from dataclasses import replace

from . import dense_cases, generic_cases, image_cases, sequence_cases

_OPEN = [*dense_cases.CASES, *image_cases.CASES, *sequence_cases.CASES, *generic_cases.CASES]

# Imported models and time-first primitives have no open event count.
CASES = [*_OPEN, *(replace(case, name=f"{case.name}-fixed", fixed=True) for case in _OPEN[5::13])]
TRAINED = [case for case in CASES if case.trains]
