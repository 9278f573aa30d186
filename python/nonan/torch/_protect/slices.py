"""Clears the slices of a fused kernel's operands that meet only zeros of the cotangent.

That is a pass over the operands with no test on the host, and it is enough for masked samples.
Each rule takes the op's arguments by name, and returns those that it replaces.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nonan.torch._protect import host

aten = torch.ops.aten

Arguments = dict[str, Any]
#: What a zero is compared with.
Zero: TypeAlias = Tensor | float


def cleared(tensor: Tensor, unused: Tensor) -> Tensor:
    """In the same layout, on which a kernel's rounding may depend."""
    return torch.where(unused.logical_not().expand(tensor.shape), tensor, 0)


def all_zero(tensor: Tensor, axis: int, zero: Zero) -> Tensor:
    """The axis is kept. On the CPU the extremes are several times as fast as booleans."""
    if host.is_free_to_read(tensor) and tensor.is_floating_point() and tensor.numel():
        return (tensor.amax(axis, True) == zero) & (tensor.amin(axis, True) == zero)
    return (tensor == zero).all(axis, True)


def _rows(given: Arguments, unused: Tensor, *names: str) -> Arguments:
    """Of tensors that have the same number of leading elements as `unused`."""
    if not unused.numel():
        return {}
    return {
        name: cleared(given[name].reshape(unused.numel(), -1), unused.reshape(-1, 1)).view(
            given[name].shape
        )
        for name in names
        if name in given
    }


def _layer_norm(given: Arguments, zero: Zero) -> Arguments:
    unused = all_zero(given["grad_out"].flatten(-len(given["normalized_shape"])), -1, zero)
    return _rows(given, unused, "input", "mean", "rstd")


def _softmax(given: Arguments, zero: Zero) -> Arguments:
    unused = all_zero(given["grad_output"], given["dim"], zero)
    return {"output": cleared(given["output"], unused)}


def _group_norm(given: Arguments, zero: Zero) -> Arguments:
    size = given["C"] // given["group"] * given["HxW"]
    unused = all_zero(given["grad_out"].reshape(given["N"], given["group"], size), -1, zero)[..., 0]
    channels = unused.repeat_interleave(given["C"] // given["group"], 1)
    channels = channels.view(*channels.shape, *[1] * (given["input"].ndim - 2))
    return _rows(given, unused, "mean", "rstd") | {"input": cleared(given["input"], channels)}


def _distances(given: Arguments, zero: Zero) -> Arguments:
    unused = next(iter(given.values())) == zero  # Its name differs between versions.
    if given["x1"].shape[:-2] != given["x2"].shape[:-2]:
        return {}
    return {
        "x1": cleared(given["x1"], unused.all(-1)[..., None]),
        "x2": cleared(given["x2"], unused.all(-2)[..., None]),
        "cdist": cleared(given["cdist"], unused),
    }


def _ctc(given: Arguments, zero: Zero) -> Arguments:
    """The kernel divides by each probability, though one of 0 has the gradient 0."""
    logs, unused = given["log_probs"], given["grad"] == zero
    logs = logs.masked_fill(logs == zero - torch.inf, torch.finfo(logs.dtype).min)
    return {
        "log_probs": cleared(logs, unused[:, None]),
        "neg_log_likelihood": cleared(given["neg_log_likelihood"], unused),
        "log_alpha": given["log_alpha"].masked_fill(unused[:, None, None], -torch.inf),
    }


def _attention(given: Arguments, zero: Zero) -> Arguments:
    """The axes are the batch, the head, the position and the feature."""
    queries = all_zero(given.get("grad_out", given.get("grad_out_")), -1, zero)
    keys, sums = given["key"], given["logsumexp"]
    count = queries.shape[-2]
    # Each key is used if the last query that is used can see it.
    positions = torch.arange(1, count + 1, device=keys.device)[:, None]
    seen = torch.where(queries, 0, positions).unflatten(1, (keys.shape[1], -1)).amax((2, 3), True)
    first = torch.arange(keys.shape[-2], device=keys.device)[:, None] if given["is_causal"] else 0
    unused = seen.squeeze(2) <= first
    # Some kernels pad their sums, and some give them a last axis.
    rows = torch.nn.functional.pad(queries.squeeze(-1), (0, sums.shape[2] - count))
    found = {name: cleared(given[name], queries) for name in ("query", "out")}
    found |= {name: cleared(given[name], unused) for name in ("key", "value")}
    found["logsumexp"] = cleared(sums, rows.view(sums.shape))
    for name in "attn_mask", "attn_bias":
        # A bias that differs between samples may hold their NaNs too.
        if (bias := given.get(name)) is not None and bias.shape[:-1] == queries.shape[:-1]:
            found[name] = cleared(bias, queries)
    return found


def _convolution(given: Arguments, zero: Zero) -> Arguments:
    """The same convolution, with one channel to a group, finds the inputs that are used."""
    x, groups = given["input"], given["groups"]
    if not given["output_mask"][1]:
        return {}
    used = ~all_zero(given["grad_output"].unflatten(1, (groups, -1)), 2, zero).squeeze(2)
    counts = aten.convolution_backward(
        **given
        | {
            "grad_output": used.to(x.dtype),
            "input": x.new_empty(x.shape[0], groups, *x.shape[2:]),
            "weight": x.new_ones(groups, 1, *given["weight"].shape[2:]),
            "output_mask": [True, False, False],
        }
    )[0]
    return {"input": cleared(x, (counts < 0.5).repeat_interleave(x.shape[1] // groups, 1))}


def _lstm(given: Arguments, zero: Zero) -> Arguments:
    """oneDNN keeps its gates in a private layout, so the layer is run again on cleared steps."""
    x = given["input"]
    used = torch.zeros(x.shape[:2], dtype=torch.bool)
    if given["grad_output"] is not None:
        used |= ~all_zero(given["grad_output"], -1, zero)[..., 0]
    if not given["reverse"]:
        used = used.flip(0)
    for name in "grad_hy", "grad_cy":
        if given[name] is not None:
            used[0] |= ~all_zero(given[name], -1, zero).view(-1)
    unused = (used.cumsum(0) == 0)[..., None]
    found = {name: cleared(given[name], unused[-1]) for name in ("hx_", "cx_tmp")}
    found["input"] = cleared(x, unused if given["reverse"] else unused.flip(0))
    names = (
        "input weight1 weight2 weight3 weight4 hx_ cx_tmp reverse batch_sizes mode hidden_size "
        "num_layers has_biases bidirectional batch_first train"
    )
    with torch.enable_grad():  # Or it returns no workspace.
        results = aten.mkldnn_rnn_layer(*map((given | found).get, names.split()))
    return found | dict(zip(("output", "hy_", "cy_", "workspace"), results, strict=True))


RULES: dict[str, Callable[[Arguments, Zero], Arguments]] = {
    "_softmax_backward_data": _softmax,
    "_log_softmax_backward_data": _softmax,
    "native_layer_norm_backward": _layer_norm,
    "_fused_rms_norm_backward": _layer_norm,
    "native_group_norm_backward": _group_norm,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention,
    "_scaled_dot_product_flash_attention_backward": _attention,
    "_scaled_dot_product_efficient_attention_backward": _attention,
    "_scaled_dot_product_cudnn_attention_backward": _attention,
    "_cdist_backward": _distances,
    "_ctc_loss_backward": _ctc,
    "convolution_backward": _convolution,
    "mkldnn_rnn_layer_backward": _lstm,
}
