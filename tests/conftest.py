import dataclasses
import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", params=["host", "x86-64-v3"])
def target(request):
    return request.param
