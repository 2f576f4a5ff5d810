import copy
import dataclasses
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import lissom
from lissom.runtime.assembler import assemble
from runtime.programs import F32, lookup

TABLE = np.arange(1000, dtype=F32) * 3


@dataclasses.dataclass
class Importable:
    value: int


def sent(value):
    return pickle.loads(pickle.dumps(value))


def answer(exe):
    return lissom.VirtualMachine(exe).run([7, 999]).numpy().tolist()


@pytest.mark.unsanitized
def test_a_spawned_worker_runs_an_executable_whose_file_is_gone(tmp_path):
    lissom.save(assemble(lookup(TABLE)), tmp_path / "model.lsm")
    exe = lissom.load(tmp_path / "model.lsm")
    (tmp_path / "model.lsm").unlink()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(answer, exe).result() == [21, 2997]


def test_late_bound_constants_travel_only_once_they_are_loaded(tmp_path):
    exe = assemble(lookup(TABLE))
    exe.move_late_bound_consts(tmp_path / "weights", 100)
    without = sent(exe)
    with pytest.raises(lissom.LoadError, match="lacks 1 late-bound"):
        answer(without)
    without.load_late_bound_consts(tmp_path / "weights")
    (tmp_path / "weights").unlink()
    assert answer(sent(without)) == [21, 2997]
    assert sent(without).stats == without.stats


def test_the_parts_of_an_executable_can_be_pickled():
    code, lib = sent(assemble(lookup(TABLE)).save())
    assert answer(lissom.Executable.load_exec(code, lib)) == [21, 2997]


def test_a_class_that_pickle_cannot_find_stays_behind():
    @dataclasses.dataclass
    class Local:
        value: int

    exe = assemble(replace(lookup(TABLE), classes=(Local, Importable)))
    assert sent(exe)._classes == (Importable,)
    assert copy.deepcopy(exe)._classes == (Local, Importable)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_its_constants_when_the_original_moves_them(tmp_path, duplicate):
    exe = assemble(lookup(TABLE))
    twin = duplicate(exe)
    exe.move_late_bound_consts(tmp_path / "weights", 0)
    assert answer(twin) == [21, 2997]


def test_a_machine_says_what_to_send_in_its_place():
    vm = lissom.VirtualMachine(assemble(lookup(TABLE)))
    for value in (vm, vm.run, vm["main"]):
        with pytest.raises(lissom.Error, match="send the Executable"):
            pickle.dumps(value)
