"""The fingerprint by which `torch.compile` notices that a weight has changed."""

import ctypes
import mmap
import os

import numpy as np
import pytest
import torch

from lissom import _core
from lissom.compat.torch_backend import weights
from lissom.compat.torch_backend.dirty_pages import DirtyPageTracker

SIZE = 40 * mmap.PAGESIZE + 100


@pytest.fixture(autouse=True, params=["page tables", "old kernel"])
def has_tracker(request, monkeypatch):
    def forbidden():
        raise PermissionError

    if request.param == "old kernel":
        monkeypatch.setattr(weights, "DirtyPageTracker", forbidden)
    else:
        try:
            DirtyPageTracker()
        except OSError as error:
            pytest.skip(f"this kernel does not track writes: {error}")
    weights._checksum_cache.cache_clear()
    yield request.param == "page tables"
    weights._checksum_cache.cache_clear()


def fingerprint(x):
    return weights.fingerprint([x])


def assert_noticed(x, write):
    before = fingerprint(x)
    assert fingerprint(x) == before
    write()
    assert fingerprint(x) != before


@pytest.mark.parametrize("size", [10, SIZE])
def test_writes_through_old_views_and_pointers(size):
    x = torch.zeros(size, dtype=torch.uint8)
    address, exported = x.data_ptr(), np.from_dlpack(x)
    for place in (0, size // 2, size - 1):
        assert_noticed(x, lambda place=place: ctypes.memset(address + place, 1, 1))
        assert_noticed(x, lambda place=place: exported.put(place, 2))
        assert_noticed(x, lambda place=place: x.data[place].fill_(3))


def test_a_write_by_the_kernel(tmp_path):
    x = torch.zeros(SIZE, dtype=torch.uint8)
    (tmp_path / "bytes").write_bytes(b"new")
    with (tmp_path / "bytes").open("rb", buffering=0) as file:
        assert_noticed(x, lambda: file.readinto(x.numpy()[SIZE // 2 :]))


def test_storages_that_share_their_pages():
    array = np.zeros(SIZE, np.uint8)
    both = torch.from_numpy(array), torch.from_numpy(array[5:])
    before = [*map(fingerprint, both)]
    array[SIZE // 2] = 1
    assert all(fingerprint(x) != old for x, old in zip(both, before, strict=True))


def test_a_storage_that_moves():
    x = torch.zeros(SIZE, dtype=torch.uint8)
    assert_noticed(x, lambda: x.share_memory_()[SIZE // 2].fill_(1))
    assert_noticed(x, lambda: x.untyped_storage().resize_(0))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("mode", ["r+b", "wb"])
def test_a_mapped_file_that_is_rewritten(shared, mode, tmp_path):
    path = tmp_path / "weight"
    path.write_bytes(bytes(SIZE))
    x = torch.from_file(str(path), shared, SIZE, dtype=torch.uint8)
    before = fingerprint(x)
    with path.open(mode) as file:
        file.write(bytes(SIZE // 2) + b"\1" + bytes(SIZE // 2 - 1))
    assert (fingerprint(x) != before) == bool(x.any())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_watches_its_own_memory():
    x = torch.zeros(SIZE, dtype=torch.uint8)
    before, array = fingerprint(x), x.numpy()
    if (child := os.fork()) == 0:
        try:
            array[SIZE // 2] = 1
            os._exit(fingerprint(x) == before)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert fingerprint(x) == before
    assert_noticed(x, lambda: array.put(SIZE // 2, 1))


def test_an_unchanged_weight_needs_no_checksum(has_tracker, monkeypatch, tmp_path):
    torch.save(torch.ones(SIZE, dtype=torch.uint8), tmp_path / "weight")
    both = torch.ones(SIZE, dtype=torch.uint8), torch.load(tmp_path / "weight", mmap=True)
    before = [*map(fingerprint, both)]
    sizes, checksum = [], _core.crc32c
    monkeypatch.setattr(_core, "crc32c", lambda data: sizes.append(len(data)) or checksum(data))
    assert [*map(fingerprint, both)] == before
    assert sizes == ([] if has_tracker else [SIZE, SIZE])
