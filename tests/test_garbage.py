"""A compilation leaves the cycle collector as the application set it."""

import gc

import pytest

from lissom.garbage import rare_collections


@pytest.fixture(autouse=True)
def restored():
    thresholds = gc.get_threshold()
    yield
    gc.set_threshold(*thresholds)


def collections():
    return sum(generation["collections"] for generation in gc.get_stats())


def test_collections_are_rare_within_and_as_before_after_an_error():
    gc.set_threshold(100)
    gc.collect()
    thresholds = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), rare_collections():  # noqa: PT012
        before = collections()
        with rare_collections():
            kept = [[] for _ in range(5000)]
        kept += [[] for _ in range(5000)]
        assert collections() == before
        raise ZeroDivisionError
    assert gc.get_threshold() == thresholds


def test_a_collector_that_is_off_stays_off():
    gc.set_threshold(0)
    with rare_collections():
        assert gc.get_threshold()[0] == 0


def test_a_threshold_that_was_set_meanwhile_is_kept():
    with rare_collections():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123
