"""The kinds of node in PyTorch's graph, and how to walk it and to run a node again."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nonan.torch import _internals as internals
from nonan.torch._internals import Node

Cotangents = Sequence[Tensor | None]

NORMS = {"LinalgVectorNorm", "Norm", "Dist"}
BOUNDS = {"Clamp", "ClampMin", "ClampMax", "Maximum", "Minimum", "Fmax", "Fmin"}
#: These are constant beyond a bound, as those are.
CUTS = {"Hardtanh", "Threshold"}
#: A zero among the factors of these is a weight that discards, and not a slope that is flat.
PRODUCTS = {
    *("Mul", "Div", "Addcmul", "Mm", "Addmm", "Bmm", "Baddbmm", "Mv", "Addmv", "Dot"),
    *("Convolution", "NativeDropout"),
}
#: For a product, the name under which it saves each operand. A bias is no factor, and has none.
FACTORS = {
    **dict.fromkeys(("Mul", "Div", "LinalgCross"), ("self", "other")),
    **dict.fromkeys(("Addcmul", "Addcdiv"), ("", "tensor1", "tensor2")),
    **dict.fromkeys(("Mm", "Bmm"), ("self", "mat2")),
    "Addmm": ("", "mat1", "mat2"),
    "Addmv": ("", "mat", "vec"),
    "Addr": ("", "vec1", "vec2"),
    "Baddbmm": ("", "batch1", "batch2"),
    "Convolution": ("input", "weight"),
    "Dot": ("self", "tensor"),
    "Lerp": ("self", "end", "weight"),
    "Mv": ("self", "vec"),
}
#: At equal eigenvalues or a singular matrix their formulas have a 0 / 0 whose limit is not 0.
DECOMPOSITIONS = {
    *(f"Linalg{it}" for it in ("Eig", "Eigh", "Svd", "Det", "Slogdet", "Qr", "Lu", "LuFactorEx")),
    *("LinalgCholeskyEx", "LinalgInvEx", "LinalgPinv", "LinalgMatrixExp", "CholeskyInverse"),
}
#: The names that `views` gives to ops that it cannot tell, and the key under which it keeps a kind.
UNKNOWN, UNKNOWN_POINTWISE, KIND = "Unknown", "UnknownPointwise", "nonan.kind"
#: Keys of metadata: that it is a region of our backend, and what is known of a region's inside.
COMPILED, INSIDE = "nonan.compiled", "nonan.inside"
#: These save tensors, but only to choose where their cotangent goes.
_SELECTIONS = re.compile("Relu|Threshold|Where|MaskedFill|Embedding|Index|Gather|MaxPool.*Indices")
#: These make a NaN only from an operand that is not finite. They are where the time goes.
_LAYERS = re.compile(
    "Mul|B?[Mm]m|Addmm|Baddbmm|Convolution|.*(Layer|Group|Batch|Rms)Norm.*|.*Attention.*|.*Rnn.*"
    "|(Log)?Softmax|Gelu|Silu|Tanh|Sigmoid|NativeDropout|MseLoss|NllLoss.*"
)
#: Kernels that keep their state in a private layout, and ops that may hide roots or poles.
_OPAQUE = re.compile("CudnnRnn|MiopenRnn|LstmMps|Foreach.*|Ormqr|LinalgHouseholderProduct")
#: The stack has room to free a graph of fewer nodes.
_DEEP = 500


@dataclass(frozen=True)
class Kind:
    #: `Sqrt` for `SqrtBackward0`.
    name: str
    #: A custom function may hide a root, or have side effects, so it is left as it is.
    is_opaque: bool
    #: One that does not only moves or adds its cotangent.
    multiplies: bool
    is_layer: bool
    #: The tensors that it saves. An attention mask is left out, as it holds -inf by design.
    saves: tuple[str, ...]


_IDENTITY = Kind("Clone", is_opaque=False, multiplies=False, is_layer=False, saves=())


@functools.cache
def _kind(node_type: type) -> Kind:
    name = re.sub(r"Backward\d*$", "", node_type.__name__)
    is_opaque = bool(_OPAQUE.fullmatch(name)) or not (
        internals.is_built_in(node_type) or name in ("AccumulateGrad", "CopyBackwards")
    )
    saves = () if is_opaque else tuple(internals.saved_tensor_names(node_type))
    multiplies = (name in PRODUCTS or bool(saves)) and not _SELECTIONS.fullmatch(name)
    saves = tuple(it for it in saves if not it.startswith("attn_"))
    return Kind(name, is_opaque, multiplies and not is_opaque, bool(_LAYERS.fullmatch(name)), saves)


def kind_of(node: Node) -> Kind:
    kind = _kind(node.__class__)
    if kind.name not in ("CopySlices", "CppFunction"):
        return kind
    if kind.name == "CppFunction":  # That of a dual's value has no type of its own.
        return _IDENTITY if node.name() == "torch::autograd::Identity" else kind
    found: Kind = node.metadata.get(KIND) or _kind(internals.inner(node).__class__)
    return found


def is_seen(node: Node) -> bool:
    """Whether it is the node of its op, and no wrapper of one that was applied to a view."""
    return node is internals.inner(node) and not internals.hides_its_op(node)


def varying_factors(node: Node) -> list[bool]:
    """For a product, whether each of its factors has a gradient. A bias is no factor."""
    name, varies = kind_of(node).name, [it is not None for it, _ in node.next_functions]
    return varies[1:] if name.startswith(("Add", "Badd")) else varies[:2]


def behind(starts: Iterable[Node], keep: Callable[[Node], bool] | None = None) -> list[Node]:
    """Those nodes, and all that they lead to by way of nodes to `keep`."""
    found = list(dict.fromkeys(starts))
    seen = {None, *found}
    for node in found:
        for it, _ in node.next_functions:
            if it not in seen:
                seen.add(it)
                if keep is None or keep(it):
                    found.append(it)
    if len(found) > _DEEP:
        for node in found:
            free_by_python(node)
    return found


def leaves_of(graph: Iterable[Node]) -> list[Tensor]:
    return [it.variable for it in graph if kind_of(it).name == "AccumulateGrad"]


def free_by_python(node: Node) -> None:
    """PyTorch frees the nodes that Python has seen by recursion, which overflows the stack.

    So a tuple gets the last reference to those behind this one, as Python limits its own depth.
    """
    node.metadata["nonan.next"] = node.next_functions


def run(node: Node, cotangents: Cotangents) -> Cotangents:
    """The gradients of its operands, before they are summed over a broadcast. No hook runs."""
    found = node(*cotangents)
    return found if isinstance(found, tuple) else (found,)


def like(gradients: Cotangents, found: Cotangents) -> Cotangents:
    """Sums and casts what `run` has found, as the engine has done to its own gradients."""

    def one(old: Tensor | None, new: Tensor | None) -> Tensor | None:
        if old is None or new is None:
            return old
        if not old.is_nested and new.shape != old.shape:
            new = new.sum_to_size(old.shape)
        return new.to(old.device, old.dtype)

    return tuple(map(one, gradients, found))


def select(mask: Tensor, chosen: Cotangents, others: Cotangents) -> Cotangents:
    return tuple(
        other if it is None or other is None else torch.where(mask, it, other)
        for it, other in zip(chosen, others, strict=True)
    )
