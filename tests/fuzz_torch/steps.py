"""The statements that programs are made of, as templates.

`{x}` is the main operand, `{y}` another value that broadcasts with it, `{w}` a weight whose rows
are as long as those of `{x}`, and `{k}` a filter for its channels. `{d}` and `{e}` are axes, `{p}`
a permutation, `{s}` a subscript, `{i}` a small integer, `{c}` a number, `{f}` a scale factor, `{b}`
a bool, and `{t}` another dtype. A statement that eager mode rejects is drawn again.
"""

VIEWS = """
    {x}.transpose({d}, {e})
    {x}.permute({p})
    {x}.movedim({d}, {e})
    {x}[{s}]
    {x}[{s}]
    {x}[{s}]
    {x}.select({d}, {i})
    {x}.narrow({d}, 0, {x}.shape[{d}] // 2)
    {x}.unsqueeze({d})
    {x}.squeeze({d})
    {x}.squeeze()
    {x}.diagonal({i}, {d}, {e})
    {x}.view(-1)
    {x}.view({x}.shape)
    {x}.reshape(-1)
    {x}.reshape(-1, {x}.shape[-1])
    {x}.flatten({d})
    {x}.ravel()
    {x}.unflatten({d}, (1, -1))
    {x}.chunk(2, {d})[{b}]
    {x}.split(2, {d})[0]
    {x}.tensor_split(2, {d})[{b}]
    {x}.unbind({d})[{i}]
    {x}.contiguous()
    {x}.contiguous(memory_format=torch.channels_last)
    {x}.detach()
    {x}.type_as({x})
    {x}.to(dtype={x}.dtype)
    {x}.sum_to_size({x}.shape)
    torch.atleast_2d({x})
    torch.einsum("...ij->...ji", {x})
    F.dropout({x}, 0.3, False)
    F.dropout({x}, 0.0, True)
    F.alpha_dropout({x}, 0.3, False)
    F.dropout1d({x}, 0.3, False)
"""

# Their elements may overlap, so a write to them has no defined result.
OVERLAPPING_VIEWS = """
    {x}.expand(2, *{x}.shape)
    torch.broadcast_tensors({x}, {y})[0]
    {x}.unfold({d}, 2, 1)
"""

COPIES = """
    {x}.clone()
    {x}.clone()
    {x}.to({t})
    {x}.to({t})
    {x}.flip({d})
    {x}.roll({i}, {d})
    {x}.repeat(*[1] * ({x}.ndim - 1), 2)
    {x}.repeat_interleave(2, {d})
    {x}.tril({i})
    -{x}
    {x}.abs()
    {x}.relu()
    {x}.clamp(max={c})
    {x}.amax({d}, {b})
    {x}.sort(dim={d}, descending={b}).values
    {x}.cummax({d}).values
    {x}.index_select({d}, torch.tensor([0, 0]))
    {x}[..., [0, -1]]
    torch.maximum({x}, {y})
    torch.cat([{x}, {x}.flip({d})], {d})
    torch.stack([{x}, {x}], {d})
    torch.full_like({x}, {c})
    torch.empty_strided({x}.shape, [2 * n for n in {x}.contiguous().stride()]).copy_({x})
    F.pad({x}, ({i}, 1), value=2)
    F.pad({x}, (1, 1) * ({x}.ndim - 2), "reflect")
    F.pad({x}, (2, 0) * ({x}.ndim - 2), "replicate")
    F.pad({x}, (0, 1) * ({x}.ndim - 2), "circular")
    F.max_pool2d({x}, 2, ceil_mode={b})
    F.pixel_unshuffle({x}, 2)
    F.interpolate({x}, scale_factor={f})
    F.interpolate({x}, scale_factor=({f}, {f}))
    F.interpolate({x}, scale_factor={f}, mode="nearest-exact")
"""

# A rounding error could change their result by any amount, so they only get exact operands.
DISCONTINUOUS = """
    {x} > {c}
    {x} == {c}
    {x} <= {y}
    {x}.floor()
    {x}.argmax({d}, {b})
    {x}.argsort(dim={d}, stable=True)
    {x}.masked_fill({y} > 0, {c})
    torch.where({x} > {c}, {x}, {y})
    {x} % {c}
    {x}.fmod({c})
    {x} // {c}
"""

ARITHMETIC = """
    {x} + {y}
    {x} - {y}
    {x} * {y}
    {x} / ({y}.abs() + 1)
    {x} + {c}
    {c} - {x}
    {x} * {c}
    {x} / {c}
    {x} * torch.tensor({c})
    {x} / torch.tensor({c})
    torch.tensor({c}) * {x}
    {x} + torch.tensor({c}, dtype=torch.float64)
    {x} / ({x}.abs().sum(dtype=torch.float32) + 1)
    {x}.add({y}, alpha={c})
    {x}.addcmul({x}, {y}, value={i})
    {x}.addcdiv({y}, {x}.abs() + 1, value={c})
    {x}.lerp({y}, 0.3)
    {x}.square()
    {x}.abs().sqrt()
    ({x}.abs() + 1).log()
    {x}.tanh()
    {x}.sigmoid()
    torch.hypot({x}, {y})
    torch.logaddexp({x}, {y})
    F.gelu({x})
    F.gelu({x}, approximate="tanh")
    F.silu({x})
    F.softplus({x})
    F.hardswish({x})
    F.celu({x}, 0.7)
    F.leaky_relu({x}, 0.1)
    F.logsigmoid({x})
    F.glu({x}, {d})
"""

REDUCTIONS = """
    {x}.sum({d}, {b})
    {x}.sum()
    {x}.nansum({d})
    {x}.mean({d}, {b})
    {x}.mean()
    {x}.var({d}, correction=0)
    {x}.std({d}, keepdim=True)
    torch.std_mean({x}, {d})[{b}]
    {x}.norm(dim={d})
    {x}.cumsum({d})
    {x}.logsumexp({d})
    {x}.softmax({d})
    {x}.log_softmax({d})
    {x}.diff(dim={d})
    {x}.renorm(2, {d}, 1.0)
    {x} @ {x}.mT
    torch.einsum("...i,...i->...", {x}, {x})
    F.linear({x}, {w})
    F.linear({x}, {w}, {w}[:, 0])
    F.conv2d({x}, {k}, padding=1)
    F.layer_norm({x}, {x}.shape[-1:])
    F.layer_norm({x}, {w}.shape[1:], {w}[0], {w}[1])
    F.rms_norm({x}, {x}.shape[-1:], eps=1e-6)
    F.group_norm({x}, 1)
    F.instance_norm({x})
    F.batch_norm({x}, None, None, training=True)
    F.normalize({x}, dim={d})
    F.cosine_similarity({x}, {y}, {d})
    F.scaled_dot_product_attention({x}.tanh(), {x}.tanh(), {x}, is_causal={b})
    F.mse_loss({x}, {y})
    F.l1_loss({x}, {y})
    F.smooth_l1_loss({x}, {y})
    F.huber_loss({x}, {y})
    F.binary_cross_entropy_with_logits({x}, {x}.sigmoid())
    F.cross_entropy({x}, torch.zeros_like({x}[:, 0], dtype=torch.int64))
    F.avg_pool2d({x}, 2, ceil_mode={b})
    F.adaptive_avg_pool2d({x}, (2, 1))
    F.interpolate({x}, scale_factor={f}, mode="linear", align_corners={b})
    F.interpolate({x}, scale_factor=({f}, {f}), mode="bilinear", align_corners={b})
    F.interpolate({x}, scale_factor=({f}, {f}), mode="bilinear", antialias=True)
    F.interpolate({x}, scale_factor={f}, mode="bicubic")
"""

EXACT_WRITES = """
    {x}.zero_()
    {x}.fill_({c})
    {x}.copy_({y})
    {x}.neg_()
    {x}.relu_()
    {x}.clamp_(min={c})
    {x}.triu_({i})
    {x}.index_fill_({d}, torch.tensor([0]), {c})
    {x}[{s}] = {c}
    {x}[..., [0]] = {c}
    {x}[...] = {y}
"""

ARITHMETIC_WRITES = """
    {x}.mul_(2)
    {x}.mul_({c})
    {x}.div_({c})
    {x}.add_({c})
    {x}.add_({y})
    {x}.sub_({y}, alpha=2)
    {x}.mul_({y})
    {x}.tanh_()
    {x}.cumsum_({d})
    {x}.index_add_({d}, torch.tensor([0]), {x}.sum({d}, True))
    {x}[{s}] += 1
    {x}[{s}] *= {c}
    F.silu({x}, inplace=True)
    torch.mul({y}.expand_as({x}), 0.5, out={x})
"""
