"""A binary Tree-LSTM. One compiled function takes a tree of any shape, and recurses over it."""

import numpy as np

import lissom
from lissom import ops

INPUT, HIDDEN = 300, 150


def random_weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


# Arrays that a compiled function names become its constants.
LEAF_WEIGHTS, LEAF_BIAS = random_weights(INPUT, 3 * HIDDEN), random_weights(3 * HIDDEN)
NODE_WEIGHTS, NODE_BIAS = random_weights(2 * HIDDEN, 5 * HIDDEN), random_weights(5 * HIDDEN)


@lissom.data
class Leaf:
    word: lissom.f32[INPUT]


@lissom.data
class Node:
    left: "Leaf | Node"
    right: "Leaf | Node"


@lissom.function
def encode(tree: Leaf | Node) -> tuple[lissom.f32[HIDDEN], lissom.f32[HIDDEN]]:
    """The hidden state and the memory cell of the root."""
    match tree:
        case Leaf(word):
            admit, show, update = ops.split(word @ LEAF_WEIGHTS + LEAF_BIAS, 3)
            cell = ops.sigmoid(admit) * ops.tanh(update)
            return ops.sigmoid(show) * ops.tanh(cell), cell
        case Node(left, right):
            left_hidden, left_cell = encode(left)
            right_hidden, right_cell = encode(right)
            gates = ops.concatenate([left_hidden, right_hidden]) @ NODE_WEIGHTS + NODE_BIAS
            admit, show, keep_left, keep_right, update = ops.split(gates, 5)
            cell = (
                ops.sigmoid(admit) * ops.tanh(update)
                + ops.sigmoid(keep_left) * left_cell
                + ops.sigmoid(keep_right) * right_cell
            )
            return ops.sigmoid(show) * ops.tanh(cell), cell


def random_tree(leaves: int, rng: np.random.Generator) -> Leaf | Node:
    if leaves == 1:
        return Leaf(rng.standard_normal(INPUT, np.float32))
    on_left = int(rng.integers(1, leaves))
    return Node(random_tree(on_left, rng), random_tree(leaves - on_left, rng))


def main() -> None:
    vm = lissom.VirtualMachine(lissom.compile(encode))
    rng = np.random.default_rng(0)
    for leaves in (1, 20, 200):
        hidden, _ = vm.run(random_tree(leaves, rng))
        print(f"{leaves:3} leaves: the root's state starts with {hidden.numpy()[:4]}")


if __name__ == "__main__":
    main()
