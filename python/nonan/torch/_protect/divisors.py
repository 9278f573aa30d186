"""Tells a divisor that is patched, as `r + (r == 0)` is, from a plain `r + 1`, by its values."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node, saved
from nonan.torch._protect import elements, host, orders
from nonan.torch._protect.elements import KEEP_ZEROS, PICKS
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import FACTORS, is_seen, kind_of
from nonan.torch._protect.orders import LIKE_IDENTITY, SUMS, exponent_of
from nonan.torch._protect.shifts import Shift, may_shift


class Divisors:
    """What the nodes of some shifts have saved, kept until their norms run."""

    def __init__(self, shifts: Collection[Shift]) -> None:
        self._wanted = {node for it in shifts for node in (it.user, *it.between)}
        self._wanted.update(it.between[-1].next_functions[0][0] for it in shifts)
        self._kept: dict[Node, dict[str, Any]] = {}

    def keep(self, node: Node) -> None:
        """Before the engine frees them."""
        if node in self._wanted and is_seen(node):
            self._kept[node] = {it: saved(node, it) for it in kind_of(node).saves}

    def may_be_patch(self, shift: Shift) -> Mask:
        """Unless the constant is the same in all elements, and rounding would not hide a patch."""
        if not any(may_shift(it, self._read) for it in shift.sums):  # A checkpoint hid a bound.
            return False
        shifted, bare = self._given(shift.user, shift.at), self._bare(shift.between[0], shift)
        if shifted is None or bare is None or shifted.numel() != bare.numel():
            return True
        if shifted.is_complex() or bare.is_complex():
            return True
        eps = max(torch.finfo(it.dtype).eps for it in (shifted, bare))
        rounding = (2 if eps > 1e-4 else 8) * eps  # An op in half precision rounds only once.
        shifted, bare = shifted.flatten(), bare.flatten()
        sizes = shifted.abs().nan_to_num(torch.inf)
        least = -host.largest(-sizes)

        def at_least(values: Tensor) -> Tensor:
            return host.largest(torch.where(sizes == least, values, -torch.inf))

        error = rounding * (sizes + bare.abs() + at_least(bare.abs()))
        shows = host.any_of((bare != at_least(bare)) & (least > 2 * error))
        differs = host.any_of(abs(shifted - bare - at_least(shifted - bare)) > error)
        with internals.without_transforms():
            return ~shows | differs

    def _read(self, node: Node, name: str) -> Any:
        if name not in kind_of(node).saves:
            return saved(node, name)
        return self._kept[node][name] if node in self._kept else internals.at_hand(node, name)

    def _given(self, user: Node, at: int) -> Any:
        """That operand, or None if it was not saved."""
        kind = kind_of(user)
        if kind.name in FACTORS:
            return self._read(user, FACTORS[kind.name][at])
        if "self" in kind.saves or (exponent := exponent_of(user)) is None:
            return self._read(user, "self")
        return None if (it := self._read(user, "result")) is None else it ** (1 / exponent)

    def _bare(self, node: Node, shift: Shift) -> Any:
        """Its value without the shifts, or None if too little was saved."""
        if not is_seen(node) or not (edges := [it for it, _ in node.next_functions]):
            return None
        name = kind_of(node).name
        if node is not shift.norm and node in orders.of_norm(shift.norm):
            return self._given(shift.norm, 0)
        if "result" in kind_of(node).saves:
            return self._read(node, "result")
        if name in ("Mul", "Div"):
            x, y = (self._read(node, it) for it in FACTORS[name])
            x = self._bare(edges[0], shift) if x is None and edges[0] else x
            y = self._bare(edges[-1], shift) if y is None and edges[-1] else y
            return None if x is None or y is None else x * y if name == "Mul" else x / y
        if name in (*LIKE_IDENTITY, "Abs", "Cos", "Cosh", "Log") or exponent_of(node):
            exponent = [exponent_of(node)] * (name == "Pow")
            x = self._read(node, "self")
            return None if x is None else getattr(torch, name.lower())(x, *exponent)
        if name in SUMS and node in shift.between:
            alpha = self._read(node, "alpha") or 1
            weights = {"Add": (1, alpha), "Sub": (1, -alpha), "Rsub": (-alpha, 1)}[name]
            terms = [
                (w, self._bare(it, shift)) for w, it in zip(weights, edges, strict=False) if it
            ]
            return None if any(it is None for _, it in terms) else sum(w * it for w, it in terms)
        if name in (*KEEP_ZEROS, *PICKS, "Sum") and (x := self._bare(edges[0], shift)) is not None:
            return -x if name == "Neg" else elements.moved(node, x)
        return None
