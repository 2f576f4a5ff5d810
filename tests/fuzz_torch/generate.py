"""Draws a program, and runs each statement in eager mode to see that it is valid."""

import random
import re
import warnings

import torch

from fuzz_torch import steps
from fuzz_torch.program import KINDS, LAYOUTS, load

_GROUPS = {
    steps.VIEWS: 7,
    steps.OVERLAPPING_VIEWS: 0.5,
    steps.COPIES: 3,
    steps.DISCONTINUOUS: 1,
    steps.ARITHMETIC: 2.5,
    steps.REDUCTIONS: 4.5,
    steps.EXACT_WRITES: 2.5,
    steps.ARITHMETIC_WRITES: 3,
}
_WRITES = (steps.EXACT_WRITES, steps.ARITHMETIC_WRITES)
_ROUNDING = (steps.ARITHMETIC, steps.REDUCTIONS, steps.ARITHMETIC_WRITES)
_FLOATS = [torch.float32] * 4 + [torch.float16] * 3 + [torch.bfloat16] * 2 + [torch.float64]
_SUBSCRIPTS = [":", ":", "1:", ":-1", "::2", "1::2", "-2:", ":1", "0", "-1", "2:2", "None"]
_NUMBERS = [2, -3, 0.1, 0.3, -1.7, 1e-3, 300.0, 1e5]
_LONG = [1000, 4099, 70_000]
_MAX_ELEMENTS = 600_000


class RejectedError(Exception):
    pass


def _storage(x):
    return x.untyped_storage()._cdata


class _Draft:
    def __init__(self, rng):
        self.rng = rng
        self.way = rng.choice(["compile", "export"])
        is_dynamic = rng.random() < (0.15 if self.way == "compile" else 0.5)
        self.sizes = [(rng.randint(2, 5), rng.randint(6, 9))]
        if is_dynamic:
            others = 1 if self.way == "compile" else 3
            self.sizes += [tuple(rng.choices([0, 1, 1, 2, 3, 7], k=2)) for _ in range(others)]
        fixed = [1, 2, 3, 4, 4, 5, 8, 17, *[0] * (rng.random() < 0.2)]
        rank = rng.choice([0, 1, 2, 2, 2, 3, 3, 4, 4, 4])
        shape = rng.choices([*fixed, *"aaaabbbb" * is_dynamic], k=rank)
        if 0 < rank < 3 and rng.random() < 0.2:
            shape = rng.sample([rng.choice(_LONG), rng.choice([1, 2, "a"])][:rank], rank)
        shapes = [shape, [rng.choice([n, n, 1]) for n in shape[rng.randint(0, rank) :]]]
        dtype = rng.choice([*_FLOATS, torch.int64])
        dtypes = [dtype, rng.choice([dtype, dtype, rng.choice(_FLOATS)])]
        # PyTorch cannot rewrite a program that was exported with a dynamic slice as an example.
        self.layouts = [
            x for x in LAYOUTS if (x, self.way, is_dynamic) != ("sliced", "export", True)
        ]
        self.inputs = [*map(self._data, shapes, dtypes)]
        self.dynamic = [
            [axis for axis, n in enumerate(shape) if is_dynamic and isinstance(n, str)]
            for shape in shapes
        ]
        self.scopes = [vars(load(f"a, b = {sizes}")) for sizes in self.sizes]
        self.weights, self.lines, self.values = [], [], ["x0", "x1"]
        self.rounded, self.overlapping = set(), set()
        self._execute(f"x0, x1 = {', '.join(self.inputs)}")

    def _data(self, shape, dtype):
        kinds = KINDS if dtype.is_floating_point else ["whole"]
        kind, layout = self.rng.choice(kinds), self.rng.choice(self.layouts)
        sizes = ", ".join(map(str, shape))
        return f'data([{sizes}], {dtype}, "{kind}", "{layout}", {self.rng.randrange(1000)})'

    def _execute(self, line):
        try:
            for scope in self.scopes:
                exec(line, scope)
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
            raise RejectedError from error

    def _value(self, name):
        return self.scopes[0][name]

    def _shares_memory(self, a, b):
        return any(_storage(scope[a]) == _storage(scope[b]) for scope in self.scopes)

    def _is_exact(self, name):
        return not any(_storage(scope[name]) in self.rounded for scope in self.scopes)

    def _is_finite(self, name):
        return all(scope[name].isfinite().all() for scope in self.scopes)

    def _field(self, letter, x):
        rng, rank = self.rng, max(x.ndim, 1)
        return {
            "b": lambda: rng.random() < 0.5,
            "c": lambda: rng.choice(_NUMBERS),
            "f": lambda: rng.choice([0.5, 0.7, 1.1, 1.2, 1.5, 2.0, 2.1]),
            "i": lambda: rng.randint(-1, 2),
            "p": lambda: rng.sample(range(rank), rank),
            "s": lambda: ", ".join(rng.choices(_SUBSCRIPTS, k=rng.randint(1, rank))),
            "t": lambda: rng.choice([dtype for dtype in _FLOATS if dtype != x.dtype]),
        }[letter]()

    def step(self):
        rng = self.rng
        [group] = rng.choices([*_GROUPS], _GROUPS.values())
        template = rng.choice(group.strip().splitlines()).strip()
        main = self.values[-1] if self.lines and rng.random() < 0.6 else rng.choice(self.values)
        main, other = main if self.lines else "x0", rng.choice(self.values)
        x, name = self._value(main), f"v{len(self.values) - 2}"
        operands = [main, *[other] * ("{y}" in template)]
        is_exact = all(map(self._is_exact, operands))
        if group in _ROUNDING and not (x.numel() or x.is_floating_point()):
            raise RejectedError  # Eager mode checks no dtype if there is nothing to compute.
        if group is steps.DISCONTINUOUS and not is_exact:
            raise RejectedError
        if re.search("@|attention|split|unbind", template) and max(x.shape, default=0) > 100:
            raise RejectedError  # These would take too long to compute or to trace.
        if "interpolate" in template and group is steps.REDUCTIONS and not self._is_finite(main):
            raise RejectedError  # Eager mode spreads a NaN to where it has no weight.
        if "std_mean" in template and not self._is_finite(main):
            raise RejectedError  # Eager mode's running mean turns an infinity into NaN.
        if "index_add_" in template and not all(scope[main].numel() for scope in self.scopes):
            raise RejectedError  # Eager mode checks no index of an empty tensor.
        if group in _WRITES:
            is_input = any(self._shares_memory(main, given) for given in ("x0", "x1"))
            is_truncated = not (is_exact or x.is_floating_point())
            # Lissom refuses these writes to inputs.
            is_refused = self.way == "export" or (x.ndim, x.dtype) == (0, torch.float64)
            if main in self.overlapping or is_truncated or (is_input and is_refused):
                raise RejectedError
            if self._shares_memory(main, other):
                other += ".clone()"

        fields = {"x": main, "y": other, "w": f"w{len(self.lines)}", "k": f"w{len(self.lines)}"}
        fields |= {letter: rng.randrange(max(x.ndim, 1)) for letter in "de"}
        weights = self._weights(template, main, fields["w"])
        line = re.sub(
            r"{(\w)}",
            lambda found: str(fields[found[1]] if found[1] in fields else self._field(found[1], x)),
            template,
        )
        line = line if group in _WRITES else f"{name} = {line}"
        self._execute("\n".join([*weights, line]))
        result = main if group in _WRITES else name
        if self._value(result).numel() > _MAX_ELEMENTS:
            raise RejectedError

        self.weights += weights
        self.lines.append(line)
        if group in _ROUNDING or not is_exact:
            self.rounded |= {_storage(scope[result]) for scope in self.scopes}
        if group not in _WRITES:
            self.values.append(name)
            is_inherited = main in self.overlapping and self._shares_memory(main, name)
            if group is steps.OVERLAPPING_VIEWS or is_inherited:
                self.overlapping.add(name)

    def _weights(self, template, main, name):
        x = self._value(main)
        if "{w}" in template and x.ndim > 0:
            shape = [3, x.shape[-1]]
        elif "{k}" in template and x.ndim == 4:
            shape = [2, x.shape[1], 3, 3]
        elif "{w}" in template or "{k}" in template:
            raise RejectedError
        else:
            return []
        return [f"{name} = torch.nn.Parameter({self._data(shape, x.dtype)}, False)"]

    def text(self):
        earlier = self.rng.sample(self.values, self.rng.randint(1, 2))
        results = [*dict.fromkeys([self.values[-1], *earlier])]
        return "\n".join(
            [
                f'WAY = "{self.way}"',
                f"SIZES = {self.sizes}",
                f"DYNAMIC = {self.dynamic}",
                f"EXACT = {[n for n, name in enumerate(results) if self._is_exact(name)]}",
                f"INFERENCE_MODE = {self.way == 'compile' and self.rng.random() < 0.4}",
                *self.weights,
                "def inputs(a, b):",
                "    return [",
                *(f"        {given}," for given in self.inputs),
                "    ]",
                "def program(x0, x1):",
                *(f"    {line}" for line in self.lines),
                f"    return [{', '.join(results)}]\n",
            ]
        )


def random_program(seed):
    rng = random.Random(seed)
    draft, length = _Draft(rng), rng.randint(3, 7)
    with warnings.catch_warnings(action="ignore"):
        while len(draft.lines) < length:
            try:
                draft.step()
            except RejectedError:
                continue
    return draft.text()
