"""The ops that autocast runs in float32: ours where it so runs the like of PyTorch's own."""

from collections.abc import Sequence
from typing import Any

import torch

_LOSSES = {
    *("cross_entropy", "kl_div", "rel_entr"),
    *("softmax_cross_entropy", "softmax_cross_entropy_of_labels", "softmax_kl_div"),
    "softmax_cross_entropy_of_one_hot",
}
#: On the CPU PyTorch leaves these in 16 bits.
_ELSEWHERE = {
    *("arccos", "arcsin", "cosh", "sinh", "tan", "exp", "expm1"),
    *("log", "log10", "log1p", "log2", "entr", "xlogy", "xlog1py"),
    *("power", "square", "reciprocal", "reciprocal_no_nan"),
    *("logsumexp", "softmax", "log_softmax", "norm", "normalize"),
    *("sum", "weighted_sum", "weighted_mean", "weighted_var", "weighted_std"),
    *("weighted_cov", "weighted_corr"),
}


def is_autocast_to_float32(name: str, arrays: Sequence[Any]) -> bool:
    devices = (it.device.type for it in arrays if isinstance(it, torch.Tensor))
    device = next((it for it in devices if it != "cpu"), "cpu")
    if not (name in _LOSSES or (device != "cpu" and name in _ELSEWHERE)):
        return False
    return bool(torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))
