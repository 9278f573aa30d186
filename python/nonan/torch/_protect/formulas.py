"""Rule 3 within PyTorch's own formulas, where the graph of a derivative is not true around a point.

That of `sinc` chooses the constant 0 at zero. Its `where` looks like a discard, so to let it win
would give the curvature 0. Those of the decompositions have a 0 / 0 whose limit is not 0.
"""

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node
from nonan.torch._protect import factors, host, nodes
from nonan.torch._protect.elements import stored
from nonan.torch._protect.host import Mask
from nonan.torch._protect.nodes import Cotangents, kind_of
from nonan.torch._protect.products import Policy, tensors_in

#: The plain names of the ops whose tangents have a case of their own for an operand of zero.
SPECIAL_AT_0 = {"sinc", "copysign", "cumprod"}
#: The decompositions whose singular points show in a result, and the name that it is saved by.
SPECTRA = {
    **dict.fromkeys(("LinalgEig", "LinalgEigh"), "eigenvalues"),
    "LinalgSvd": "S",
    "LinalgDet": "result",
}
#: How the gradients of `sinc`, `copysign` and `logcumsumexp` show in a graph: for one of their
#: nodes, the ops that lie along some paths of edges behind it.
GRAPHS: dict[str, dict[tuple[int, ...], str]] = {
    "Where": {(1,): "Mul", (1, 1): "Div", (1, 1, 0, 0, 1): "Cos", (1, 1, 0, 1): "Sin"},
    "MaskedFill": {(0,): "Div", (0, 0): "Copysign"},
    "Logcumsumexp": {(0, 0, 0): "Where", (0, 0, 0, 0, 0): "Abs", (0, 0, 1): "Logcumsumexp"},
}


def is_special(node: Node, cotangents: Cotangents) -> Mask:
    """Whether its gradient takes such a case for an element that is not discarded."""
    name = kind_of(node).name
    if name not in ("Sinc", "Copysign", "Logcumsumexp") or (given := cotangents[0]) is None:
        return False
    if name == "Logcumsumexp":  # It takes the logarithm of its cotangent.
        return host.any_of((given == 0) & factors.varies(given))
    is_at_zero = not nodes.is_seen(node) or internals.saved(node, "self") == 0
    return host.any_of(((given != 0) | factors.varies(given)) & is_at_zero)


def is_special_case(node: Node) -> bool:
    """Whether it is in one of those `GRAPHS`."""
    paths = GRAPHS[kind_of(node).name].items()
    return all(kind_of(_along(node, path)).name == name for path, name in paths)


def has_chosen(node: Node) -> Tensor:
    """Whether that formula has met a zero. It may have, if what it saved is not at hand."""
    if (name := kind_of(node).name) == "Logcumsumexp":
        given = stored(_along(node, (0, 0, 0, 0, 0)), "self")
        mask = None if given is None else (given == 0) & factors.varies(given)
    else:
        mask = stored(node, "condition" if name == "Where" else "mask")
    return torch.tensor(True) if mask is None else host.any_of(mask)


def has_moving_zero_base(node: Node) -> Mask:
    """For a power. At a zero base PyTorch takes its slope in the exponent for a constant."""
    if not {"self", "exponent"} <= {*kind_of(node).saves}:
        return False
    if any(it is None for it, _ in node.next_functions):
        return False
    base = internals.at_hand(internals.inner(node), "self")
    return torch.tensor(True) if base is None else host.any_of((base == 0) & factors.varies(base))


def _along(node: Node, path: tuple[int, ...]) -> Node:
    for at in path:
        edges = node.next_functions if node else ()
        node = edges[at][0] if at < len(edges) else None
    return node


def singular_matrices(node: Node) -> Tensor:
    """For one of the `SPECTRA`, the matrices of the batch that lack a derivative of some order."""
    name = kind_of(node).name
    values: Tensor = internals.saved(node, SPECTRA[name])
    if name == "LinalgDet":
        return (values == 0) | ~values.isfinite()
    return is_degenerate(values, is_svd=name == "LinalgSvd")


def is_degenerate(spectra: Tensor, *, is_svd: bool) -> Tensor:
    """Whether each has a value that is repeated or NaN, or a singular value of zero."""
    is_repeated = (spectra[..., None] == spectra[..., None, :]).sum(-1) != 1
    return (is_repeated | (spectra == 0) & is_svd).any(-1)


def of_used_matrices(gradients: Cotangents, cotangents: Cotangents, policy: Policy) -> Cotangents:
    """For a decomposition, in which a zero wins only if a whole matrix of the batch is unused."""
    if (gradient := gradients[0]) is None or not gradient.numel():
        return gradients
    unused = _unused(gradient, cotangents, policy)[..., None, None]
    return (torch.where(unused & gradient.isnan(), 0, gradient),)


def uses_singular_matrix(
    node: Node, gradients: Cotangents, marks: Cotangents, policy: Policy
) -> Mask:
    if (gradient := gradients[0]) is None or not gradient.numel():
        return False
    is_singular = ~gradient.isfinite().all((-2, -1))
    if kind_of(node).name in SPECTRA:
        is_singular = is_singular | singular_matrices(node)
    return host.any_of(is_singular & ~_unused(gradient, marks, policy))


def _unused(gradient: Tensor, cotangents: Cotangents, policy: Policy) -> Tensor:
    batch = gradient.shape[:-2]
    found = torch.ones(batch, dtype=torch.bool, device=gradient.device)
    for it in tensors_in(cotangents):
        if it.numel():
            found = found & (it == policy.zero).reshape(*batch, -1).all(-1)
    return found
