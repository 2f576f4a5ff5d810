"""Programs that compute attention in PyTorch's usual ways, or something that resembles it.

In the templates `m` and `n` count the queries and keys, `i` and `j` are their positions, `keep`
says which keys count, and `s` holds the scores. `{r}` is a small number of positions.
"""

import random
import warnings

from fuzz_torch.program import KINDS, load

_FEW_QUERIES, _MANY_QUERIES = [2, 3, 8], [9, 17, 49, 70, 100]
_KEYS = [33, 64, 97, 130, 200, 257, 300, 513, 600]
_DTYPES = ["float32"] * 5 + ["float16", "float16", "bfloat16", "bfloat16", "float64"]
_FILLS = ["-math.inf", "-math.inf", "torch.finfo(q.dtype).min", "-1e4", "-20.0"]

_REPEATS = """
    {x}.repeat_interleave({g}, 1)
    {x}[:, :, None].expand(-1, -1, {g}, -1, -1).flatten(1, 2)
    {x}.repeat(1, {g}, 1, 1)
    torch.cat([{x}] * {g}, 1)
    torch.stack([{x}] * {g}, 2).flatten(1, 2)
    {x}[:, torch.arange(q.shape[1]) // {g}]
"""
_KEEPS = """
    j <= i
    j < i - (n - m)
    (i - j).abs() <= {r}
    (j <= i) & (j >= i - {r})
    i // 24 == j // 24
    (j < 3) | ((i - j) % 40 < {r})
    torch.ones(m, n, dtype=torch.bool).tril(n - m)
    torch.ones(m, n).tril(n - m).triu(n - m - {r}) > 0
    torch.cat([torch.ones(m, n - m), torch.ones(m, m).tril()], 1) == 1
    F.pad(torch.ones(m, m).triu(1), (n - m, 0)) == 0
    (j <= i) & (j >= given[..., :1, :1].abs() * 40)
    (j < given[..., :1, :1].abs() * 40).expand(-1, -1, m, n)
    given[:, :, :1] > 0
    (given > 0) & (given[..., :1] > -3) & (j // 32 % 3 != 1)
"""
_PRODUCTS = """
    q @ k.mT * 0.25
    q * 0.5 @ (k / 2).transpose(2, 3)
    (k @ q.mT).mT / 8
    torch.einsum("bhid,bhjd->bhij", q, k) / 4
    torch.einsum("bhid,bhjd->hbij", q, k).transpose(0, 1)
    torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, q.shape[:2]) / 4
    (q @ k.mT / 32).tanh() * 8
    q @ k.mT / 4 - (i - j).abs().to(q.dtype) / 8
"""
_MASKINGS = """
    s = s.masked_fill(~keep, fill)
    s = s.clone(); s.masked_fill_(keep == 0, fill)
    s = torch.where(keep, s, fill)
    s = s + torch.zeros(keep.shape, dtype=s.dtype).masked_fill(~keep, fill)
    s = s + (1 - keep.to(s.dtype)) * max(fill, -1e4)
    s = s + keep.to(s.dtype).log()
    s = s + given.to(s.dtype)
"""
_MIXINGS = """
    s.softmax(-1) @ v
    s.softmax(-1, torch.float32).to(v.dtype) @ v
    F.dropout(s.softmax(3), 0.1, False) @ v
    (v.mT @ s.softmax(-1).mT).mT
    torch.einsum("bhij,bhjd->bihd", s.softmax(-1), v)
    (s - s.amax(-1, True)).softmax(-1) @ v
    (e := (s - s.amax(-1, True)).exp()) / e.sum(-1, True) @ v
    (e := (s - s.max(-1, True).values).exp()) @ v / e.sum(-1, True)
    s.softmax(-1).nan_to_num() @ v
    s.softmax(-1).masked_fill(~keep, 0) @ v
    torch.cat([s, q[..., :1]], -1).softmax(-1)[..., :-1] @ v
"""
_LOOKALIKES = """
    s.softmax(-2) @ v
    s.softmax(1) @ v
    (e := s.clamp(max=4).exp()) / (e.sum(-1, True) + 1) @ v
    (e := (s - s.amax(-1, True)).exp()) / e.mean(-1, True) @ v
    (w := s.softmax(-1)) @ v + w[..., :1]
    s.transpose(0, 1).reshape(s.shape).softmax(-1) @ v
    torch.cat([s, q[..., :1]], -1).softmax(-1)[..., 1:] @ v
    (s.softmax(-1) * keep) @ v
"""
_OPERATORS = """
    F.scaled_dot_product_attention(q, k, v, keep)
    F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.25)
    F.scaled_dot_product_attention(q, k, v, torch.where(keep, 0, fill).to(q.dtype))
    F.scaled_dot_product_attention(q, x1, x2, keep, enable_gqa=True)
"""


def _statements(rng, group):
    def pick(templates, **fields):
        template = rng.choice(templates.strip().splitlines()).strip()
        return template.format(r=rng.choice([0, 5, 16, 128]), g=group, **fields)

    repeat = pick(_REPEATS, x="{x}") if group > 1 else "{x}"
    lines = [
        f"k, v = {repeat.format(x='x1')}, {repeat.format(x='x2')}",
        "m, n = q.shape[2], k.shape[2]",
        "i, j = torch.arange(n - m, n)[:, None], torch.arange(n)",
        f"keep, fill = {pick(_KEEPS)}, {rng.choice(_FILLS)}",
    ]
    if rng.random() < 0.2:
        return [*lines, f"return [{pick(_OPERATORS)}]"], True
    lines += [
        f"s = {pick(_PRODUCTS)}",
        *(pick(_MASKINGS) for _ in range(rng.choice([0, 1, 1, 1, 2]))),
    ]
    return [*lines, f"return [{pick(_LOOKALIKES if rng.random() < 0.2 else _MIXINGS)}]"], False


def _draft(rng):
    way, is_dynamic = rng.choice(["compile", "export", "export"]), rng.random() < 0.5
    rows = [rng.choice(x) for x in rng.sample([_MANY_QUERIES, _FEW_QUERIES], 1 + is_dynamic)]
    sizes = [(m, max(rng.choice(_KEYS), m + 2)) for m in rows]
    batch, (shared, group) = rng.choice([1, 2]), rng.choice([(1, 1), (3, 1), (1, 3), (2, 2)])
    depth, dtype = rng.choice([8, 16, 21, 64]), f"torch.{rng.choice(_DTYPES)}"
    lines, is_operator = _statements(rng, group)
    shapes = [(shared * group, "a", depth), *[(shared, "b", depth)] * 2]
    kinds = [rng.choice(["normal", "whole"]) for _ in shapes]
    # PyTorch's fused kernel skips blocks too, and with them their NaNs.
    odd = [kind for kind in KINDS if not (is_operator and kind in ("nan", "inf"))]
    kinds[rng.randrange(3)] = rng.choice(odd)
    specifications = [
        *zip(shapes, [dtype] * 3, kinds, strict=True),
        ((1, "a", "b"), "torch.float32", "whole"),
    ]
    inputs = [
        f'data({[batch, *shape]}, {own}, "{kind}", "dense", {rng.randrange(1000)})'.replace("'", "")
        for shape, own, kind in specifications
    ]
    return "\n".join(
        [
            f'WAY = "{way}"',
            f"SIZES = {sizes}",
            f"DYNAMIC = {[[2], [2], [2], [2, 3]] if is_dynamic else [[]] * 4}",
            "EXACT, INFERENCE_MODE = [], False",
            "def inputs(a, b):",
            "    return [",
            *(f"        {given}," for given in inputs),
            "    ]",
            "def program(q, x1, x2, given):",
            *(f"    {line}" for line in lines),
            "",
        ]
    )


def attention_program(seed):
    rng = random.Random(seed)
    while True:
        module = load(text := _draft(rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                module.program(*module.inputs(*module.SIZES[0]))
        except RuntimeError:
            continue  # Eager mode refuses a few combinations, such as a fill that overflows.
        return text
