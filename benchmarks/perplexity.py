"""What each precision costs a language model: `python -m benchmarks.perplexity`."""

import runpy
from pathlib import Path

import numpy as np

import lissom
from lissom.compiler.options import PRECISIONS
from lissom.reporting.tables import Table
from lissom.suite.builtin.decoding import prose

_EXAMPLE = Path(__file__).parents[1] / "examples" / "generate.py"
_PASSAGES, _LENGTH = 4, 1024


def _losses(vm: lissom.VirtualMachine, tokens: np.ndarray) -> np.ndarray:
    logits = vm.run(tokens[:-1]).numpy()
    logits -= logits.max(-1, keepdims=True)
    return np.asarray(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), tokens[1:]])


def main() -> None:
    model, tokenizer = runpy.run_path(str(_EXAMPLE))["download"]()
    tokens = tokenizer.encode(prose()).ids
    passages = np.reshape(tokens[: _PASSAGES * _LENGTH], (_PASSAGES, _LENGTH))
    perplexities = {}
    for precision in PRECISIONS:
        vm = lissom.VirtualMachine(lissom.compile(model.score, precision=precision))
        perplexities[precision] = np.exp(np.mean([_losses(vm, x) for x in passages]))
    rows = [
        [name, f"{value:.2f}", f"{value / perplexities['f32'] - 1:+.1%}"]
        for name, value in perplexities.items()
    ]
    print(Table(["precision", "perplexity", "change"], rows).markdown())


if __name__ == "__main__":
    main()
