"""A candidate kernel as an executable, in the form that `KernelBenchmark` runs."""

from __future__ import annotations

import numpy as np

from lissom.compiler.backends.backend import CompiledKernel
from lissom.compiler.backends.platform import Platform
from lissom.compiler.emit.builder import BytecodeBuilder, Integer
from lissom.compiler.emit.kernels import KernelCall
from lissom.compiler.loop.schedule import Schedule
from lissom.profiling.kernel_benchmark import GUARD_BYTES, Control
from lissom.runtime.assembler import assemble
from lissom.runtime.program import BytecodeFunction, CallSite, Parameter, Program, Reg

_BYTE = np.dtype(np.uint8)


def trial_image(schedule: Schedule, platform: Platform) -> bytes:
    """Builds it for the platform's main device, which has one target."""
    main = platform.main
    kernel = main.compile(main.generate("trial", schedule.definition, [schedule]))
    builds = [build for x in platform.backends for build in x.link([kernel] * (x is main))]
    functions = (_Writer(kernel).check(), _Writer(kernel).time())
    tables = (), (kernel.entry,), (CallSite(0, (), {}),), (builds[0],)
    device_build = builds[1] if platform.accelerator else None
    return bytes(assemble(Program(functions, *tables, device_build=device_build))._image)


class _Writer:
    def __init__(self, kernel: CompiledKernel) -> None:
        self._device = kernel.entry.device
        self._code = code = BytecodeBuilder()
        self._control, self._poison = code.register(), code.register()
        self._rings = [code.register() for _ in range(kernel.entry.inputs)]
        for ring in self._rings:
            code.add("device_copy", ring, ring, self._device)
        for number, symbol in enumerate(kernel.sizes):
            code.bind(symbol, self._read(Control.SIZES + number))
        self._sizes = code.sizes(KernelCall(kernel, kernel.sizes).arguments)
        self._workspaces = [self._allocate(code.size(x)) for x in kernel.workspace_bytes]

    def check(self) -> BytecodeFunction:
        code = self._code
        guarded = code.new("clone", self._poison, self._device)
        result = code.new("view", guarded, GUARD_BYTES, (self._read(Control.RESULT_BYTES),))
        self._launch(self._rings, result)
        code.add("return", (guarded,), ())
        return self._function("check", (Parameter("guarded", _BYTE, (None,)),))

    def time(self) -> BytecodeFunction:
        code = self._code
        result = self._allocate(self._read(Control.RESULT_BYTES))
        launch, reuse = self._read(Control.FIRST), self._read(Control.REUSE)
        last = code.integer("add", launch, self._read(Control.LAUNCHES))
        test, body, end = code.label(), code.label(), code.label()
        code.mark(test)
        code.add("branch", code.integer("less", launch, last), body, end)
        code.mark(body)
        turn = code.integer("floordiv", launch, reuse)
        self._launch([self._row(ring, turn) for ring in self._rings], result)
        code.add("add", launch, launch, 1)
        code.add("jump", test)
        code.mark(end)
        code.add("return", (), ())
        return self._function("time", ())

    def _row(self, ring: Reg, turn: Integer) -> Reg:
        code = self._code
        rows, length = (code.integer("dim", ring, axis) for axis in range(2))
        laps = code.integer("mul", code.integer("floordiv", turn, rows), rows)
        offset = code.integer("mul", code.integer("sub", turn, laps), length)
        return code.new("view", ring, offset, (length,))

    def _launch(self, inputs: list[Reg], result: Reg) -> None:
        self._code.add("kernel", 0, tuple(inputs), (result, *self._workspaces), self._sizes)

    def _read(self, position: int) -> Integer:
        return self._code.integer("read_int", self._control, int(position))

    def _allocate(self, nbytes: Integer) -> Reg:
        storage = self._code.new("alloc_storage", nbytes, self._device)
        return self._code.new("alloc_tensor", storage, 0, _BYTE, (nbytes,))

    def _function(self, name: str, results: tuple[Parameter, ...]) -> BytecodeFunction:
        params = (
            Parameter("control", np.dtype(np.int64), (None,)),
            Parameter("poison", _BYTE, (None,)),
            *(Parameter(f"ring{n}", _BYTE, (None, None)) for n in range(len(self._rings))),
        )
        return BytecodeFunction(name, params, results, self._code.finish())
