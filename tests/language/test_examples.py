import numpy as np
import pytest

import lissom
from examples import decoding, lstm_loop, tree_lstm
from support.onnx_models import assert_same


def load(*functions):
    return lissom.VirtualMachine(lissom.compile(list(functions)))


def arrays(tensors):
    return [x.numpy() for x in tensors]


def test_tree_lstm_agrees_with_numpy():
    vm, rng = load(tree_lstm.encode), np.random.default_rng(0)
    for leaves in (1, 2, 20, 77):
        tree = tree_lstm.random_tree(leaves, rng)
        assert_same(arrays(vm.run(tree)), tree_lstm.encode(tree))


def test_lstm_agrees_with_numpy():
    vm, rng = load(lstm_loop.lstm), np.random.default_rng(0)
    for steps in (0, 1, 27):
        sequence = rng.standard_normal((steps, lstm_loop.INPUT), np.float32)
        assert_same(arrays(vm.run(sequence)), lstm_loop.lstm(sequence))


def test_lstm_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    weights = {
        "weight_ih_l0": lstm_loop.INPUT_WEIGHTS.T,
        "weight_hh_l0": lstm_loop.HIDDEN_WEIGHTS.T,
        "bias_ih_l0": lstm_loop.BIAS,
        "bias_hh_l0": np.zeros_like(lstm_loop.BIAS),
    }
    model = torch.nn.LSTM(lstm_loop.INPUT, lstm_loop.HIDDEN)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    sequence = np.random.default_rng(0).standard_normal((27, lstm_loop.INPUT), np.float32)
    _, states = model(torch.from_numpy(sequence))
    expected = [state[0].detach().numpy() for state in states]
    assert_same(arrays(load(lstm_loop.lstm).run(sequence)), expected)


@pytest.mark.parametrize("decode", [decoding.greedy, decoding.beam_search])
def test_decoding_agrees_with_numpy_and_stops_at_the_end_or_the_limit(decode):
    vm, rng, limit = load(decode), np.random.default_rng(0), 12
    ended_early = set()
    for length in [1, 2, 3] * 10 + [limit]:
        prompt = rng.integers(0, decoding.VOCABULARY, length)
        tokens = vm.run(prompt, limit).numpy()
        assert_same([tokens], [decode(prompt, limit)])
        assert len(tokens) == limit or tokens[-1] == decoding.END
        ended_early.add(len(tokens) < limit)
    assert ended_early == {True, False}


@pytest.mark.parametrize(("example", "lines"), [(tree_lstm, 3), (lstm_loop, 3), (decoding, 6)])
def test_the_scripts_run(example, lines, capsys):
    example.main()
    assert len(capsys.readouterr().out.splitlines()) == lines
