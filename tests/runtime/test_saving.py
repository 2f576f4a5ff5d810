"""What a save does to permissions, and what it leaves in the folder."""

import errno
import os
import signal
import stat
import struct

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from runtime.processes import NOBODY, Child, become_nobody, needs_root
from runtime.programs import F32, lookup

ACL = "system.posix_acl_access"


@pytest.fixture(params=["unnamed drafts", "named drafts"])
def has_unnamed_drafts(request, monkeypatch):
    def open_as_on_nfs(path, flags, *rest, usual=os.open, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
        return usual(path, flags, *rest, **options)

    if request.param == "named drafts":
        monkeypatch.setattr(os, "open", open_as_on_nfs)
    return request.param == "unnamed drafts"


@pytest.fixture
def exe():
    return assemble(lookup(np.arange(10, dtype=F32)))


@pytest.fixture
def path(tmp_path, exe, has_unnamed_drafts):
    lissom.save(exe, tmp_path / "model.lsm")
    return tmp_path / "model.lsm"


def mode_of(file):
    return stat.S_IMODE(os.stat(file).st_mode)  # noqa: PTH116  (it may be a descriptor)


def acl_for_reader(user):
    """The kernel's encoding of `u::rw-,u:USER:r--,g::---,m::r--,o::---`."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o640, 0o775])
def test_a_file_keeps_its_mode_and_its_draft_is_no_more_open(exe, path, mode, monkeypatch):
    def write(descriptor, data, usual=os.write):
        draft_modes.append(mode_of(descriptor))
        return usual(descriptor, data)

    draft_modes = []
    path.chmod(mode)
    monkeypatch.setattr(os, "write", write)
    lissom.save(exe, path)
    exe.lib.export_library(path)
    exe.move_late_bound_consts(path, 0)
    assert mode_of(path) == mode
    assert [each & ~mode for each in draft_modes] == [0, 0, 0]


def test_a_file_keeps_its_access_list_and_takes_none_from_its_folder(exe, path):
    path.chmod(0o640)
    try:
        os.setxattr(path.parent, "system.posix_acl_default", acl_for_reader(1234))
    except OSError:
        pytest.skip("the file system has no access control lists")
    lissom.save(exe, path)
    assert ACL not in os.listxattr(path)
    os.setxattr(path, ACL, acl_for_reader(5678))
    lissom.save(exe, path)
    assert os.getxattr(path, ACL) == acl_for_reader(5678)


@needs_root
def test_a_file_keeps_its_owners_or_gives_no_new_group_its_rights(exe, path):
    def save_from_outside_the_group():
        os.chdir(path.parent)
        os.chroot(".")  # the folders above are closed to other users
        become_nobody()
        lissom.save(exe, path.name)

    os.chown(path, NOBODY, 1234)
    path.chmod(0o664)
    lissom.save(exe, path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (NOBODY, 1234, 0o664)
    path.parent.chmod(0o777)
    Child(save_from_outside_the_group).result()
    assert (path.stat().st_gid, mode_of(path)) == (NOBODY, 0o644)


@pytest.mark.parametrize("moment", ["fsync", "replace"])
def test_a_killed_save_leaves_no_draft_for_good(exe, path, has_unnamed_drafts, moment):
    def die_while_saving():
        setattr(os, moment, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        lissom.save(exe, path)

    assert Child(die_while_saving).wait()[0] == -signal.SIGKILL
    has_vanished = has_unnamed_drafts and moment == "fsync"
    assert len([*path.parent.iterdir()]) == (1 if has_vanished else 2)
    lissom.save(exe, path.with_name("other.lsm"))
    assert {file.name for file in path.parent.iterdir()} == {"model.lsm", "other.lsm"}


def test_a_save_leaves_the_draft_of_a_running_one_alone(exe, path, monkeypatch):
    def save_another_first(draft, target):
        monkeypatch.setattr(os, "replace", usual)
        lissom.save(exe, path.with_name("other.lsm"))
        usual(draft, target)

    usual = os.replace
    monkeypatch.setattr(os, "replace", save_another_first)
    lissom.save(exe, path)
    assert {file.name for file in path.parent.iterdir()} == {"model.lsm", "other.lsm"}
