from types import SimpleNamespace

import pytest

from lissom import device_session
from lissom.device_session import DeviceSession
from lissom.rpc import Config, RemoteError, SessionCrashError
from lissom.runtime.device import parse_device


def failing(*errors):
    """Work that raises each of `errors` in turn, and then succeeds."""
    remaining = list(errors)

    def work():
        if remaining:
            raise remaining.pop(0)
        return "done"

    return work


def test_lost_devices_are_retried_four_times_unless_the_error_is_excluded(monkeypatch):
    pauses, session, lost = [], DeviceSession(None), RemoteError("lost")
    monkeypatch.setattr(device_session.time, "sleep", pauses.append)
    assert session.retry(failing(*[lost] * 4)) == "done"
    assert pauses == [0, 1, 2, 3]
    with pytest.raises(RemoteError, match="lost"):
        session.retry(failing(*[lost] * 5))
    with pytest.raises(SessionCrashError):
        session.retry(failing(SessionCrashError("crashed")), unless=(SessionCrashError,))


@pytest.mark.parametrize(
    ("is_remote", "device", "given", "targets"),
    [
        (False, None, [], []),
        (False, None, ["opencl"], ["opencl"]),
        (False, "opencl", [], ["opencl"]),
        (False, "opencl:1", [], ["opencl+local1"]),
        (True, None, [], ["aarch64+i8mm?"]),
        (True, "cpu", ["riscv64"], ["riscv64"]),
        (True, None, ["opencl"], ["opencl+local0", "aarch64+i8mm?"]),
        (True, "opencl:1", ["opencl+fp64"], ["opencl+fp64", "aarch64+i8mm?"]),
        (True, "opencl:1", ["riscv64", "opencl"], ["riscv64", "opencl+local1"]),
    ],
)
def test_the_device_completes_the_targets(monkeypatch, is_remote, device, given, targets):
    session = DeviceSession(
        Config("unused:1") if is_remote else None, device and parse_device(device)
    )
    remote = SimpleNamespace(target="aarch64", info={"offers": "+i8mm?"})
    monkeypatch.setattr(session, "connect", lambda: remote)
    monkeypatch.setattr(session, "describe", lambda x: {"target": f"opencl+local{x.index}"})
    assert session.complete_targets(given) == targets
