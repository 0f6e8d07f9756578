"""All cases of the contract."""

from . import dense_cases, image_cases, sequence_cases

CASES = [*dense_cases.CASES, *image_cases.CASES, *sequence_cases.CASES]
TRAINED = [case for case in CASES if case.trains]
