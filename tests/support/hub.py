"""Skips tests that need the Hugging Face hub when it is out of reach."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from huggingface_hub import constants

from lissom.frontend.hub import HubUnreachableError


@contextmanager
def skip_without_hub() -> Iterator[None]:
    try:
        yield
    except HubUnreachableError as error:
        # The client retries for half a minute, which later tests need not wait for again.
        constants.HF_HUB_OFFLINE = True
        pytest.skip(str(error))
