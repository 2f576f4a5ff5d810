"""Skips tests that need the Hugging Face hub when it is out of reach."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from lissom.frontend.hub import HubUnreachableError


@contextmanager
def skip_without_hub() -> Iterator[None]:
    try:
        yield
    except HubUnreachableError as error:
        pytest.skip(str(error))
