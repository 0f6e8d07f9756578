"""A short, seeded run of each fuzzer."""

from .fuzzing import changed_file, changed_options, fuzz


def test_changed_options_work_or_are_refused():
    survivors, failures = fuzz(changed_options, 1000, seed=0)
    assert not failures
    assert survivors > 20


def test_changed_files_work_or_are_refused(shared):
    survivors, failures = fuzz(changed_file, 150, seed=0)
    assert not failures
    assert survivors > 20
