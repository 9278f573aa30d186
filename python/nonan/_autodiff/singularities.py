"""Keeps a zero from winning where that would invent a derivative.

At the zero of a root, and at a pole, a slope is infinite, and its product with a step that is
merely flat may have any limit. So beside the tangents go taints: from the inputs to each such
*singular* element, and from there to the results, where they turn the derivative into NaN. A taint
is linear in its tangent, so it serves both modes. An element that is discarded passes none.

A norm is singular only from the second derivative on, so its taint passes through a `cusp`.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import NamedTuple

from nonan._array.functions import xp
from nonan._autodiff.dependence import MODULI, PRODUCTS, Dependence
from nonan._autodiff.linear import spread, working
from nonan._autodiff.taints import (
    CUSP,
    LATENT_IN,
    LATENT_OUT,
    SPOIL,
    STEEPEN,
    cusp,
    taint_where,
    tainted,
)
from nonan._ir.ops import LITERAL, SCALAR, Composite
from nonan._trace.traced import Traced


def _is_zero(x: Traced) -> Traced:
    return x == 0


def _is_unit(x: Traced) -> Traced:
    return (x == 1) | (x == -1)


#: By the name of an op, the place of the operand at which it can be singular, and a test of that.
_Tests = dict[str, tuple[int, Callable[[Traced], Traced]]]
_ROOTS: _Tests = {
    **dict.fromkeys(("sqrt", "power"), (0, _is_zero)),
    **dict.fromkeys(("arcsin", "arccos", "arccosh"), (0, _is_unit)),
}
_POLES: _Tests = {
    **dict.fromkeys(("log", "log2", "log10", "reciprocal"), (0, _is_zero)),
    **dict.fromkeys(("divide", "xdivy", "xlogy"), (1, _is_zero)),
    "log1p": (0, lambda x: x == -1),
    "arctanh": (0, _is_unit),
}
_NORMS = {"hypot", "norm", "weighted_std", *MODULI}
#: A pole matters only before a divisor or one of these, which can make its infinity finite.
_SATURATING = {"exp", "exp2", "expm1", "expit", "tanh", "arctan", "arctan2", "logaddexp", "power"}
_SATURATING |= {"reciprocal", "reciprocal_no_nan", "logsumexp", "softmax", "log_softmax"}
_SATURATING |= {"softmax_cross_entropy", "softmax_cross_entropy_of_labels", "softmax_kl_div"}
#: These leave the range at ordinary operands, and a logarithm or a root would have come back.
_OVERFLOWING = {"exp", "exp2", "expm1", "sinh", "cosh"}
_UNDERFLOWING = {"softmax", "expit"}
_LOGARITHMS = {"log", "log2", "log10", "log1p", "xlogy", "xlog1py"}
_LOGARITHMS |= {"cross_entropy", "rel_entr", "kl_div"}
_DIVIDING = {"divide", "div_no_nan", "div_or", "xdivy"}
_ADDING = {"add", "sum", "mean", "view", "broadcast", "cast", "concatenate"}
#: These are flat only where they discard: always, or if just one operand varies, or just the first.
_LINEAR = {"subtract", "negative", "where", "gather", "add_at", "scatter_add", *_ADDING}
_LINEAR_IN_FIRST = {"chain_quotient", "weighted_sum", "weighted_mean", *_DIVIDING}


class _Site(NamedTuple):
    """A node that can be singular. Each mask may be None."""

    #: Where it is singular at once; and where it is a norm at zero.
    is_sharp: Traced | None
    is_norm: Traced | None = None
    #: The operand whose slope must be zero too for it to be a norm, unless that is certain.
    radicand: int | None = None


def held_by_bounds(d: Dependence) -> dict[int, tuple[int, Traced]]:
    """For a root or a pole, its operand's place, and where a constant bound holds that singular."""
    found = {at: it for at in d.after(d.is_bounded) if (it := _singular(d, at))}
    motion = d.motion(d.before(lambda at, _: at in found))
    return {
        at: (place, is_singular & (motion[d.nodes[at].args[place]] == 0))
        for at, (place, is_singular) in found.items()
    }


def spoiled(d: Dependence, tangents: Mapping[int, Traced], wanted: list[int]) -> dict[int, Traced]:
    """What to add to the tangents of some nodes."""
    if not (sites := _sites(d)):
        return {}
    is_latent = all(it.is_sharp is None and it.radicand is None for it in sites.values())
    first, last = (LATENT_IN, LATENT_OUT) if is_latent else (SPOIL, SPOIL)
    early = d.before(lambda at, _: at in sites)
    motion, bounded = d.motion(early), d.after(d.is_bounded)
    inward = partial(d.pushed, doubts=motion, stops_at_bounds=True)
    reaching: dict[int, Traced] = {}
    for at in early:
        if not d.varied[at]:
            reaching[at] = tainted(first, tangents[at])
        elif (taint := inward(at, reaching)) is not None:
            reaching[at] = taint
    # What comes of a singular element at all, and what the taints reach by way of one.
    descent: dict[int, Traced] = {}
    leaving: dict[int, Traced] = {}
    for at in d.varied:
        sources, terms = [d.pushed(at, descent, descent)], [d.pushed(at, leaving, descent)]
        if d.names[at] == "sign":
            # Its zero is no mask: `sign(x) * sqrt(abs(x))` is not flat there.
            sources.append(taint_where(d.values[at] == 0))
        if at in sites and (own := inward(at, reaching)) is not None:
            is_sharp, is_norm, radicand = sites[at]
            sources += [taint_where(it) for it in (is_sharp, is_norm) if it is not None]
            if is_sharp is not None:
                terms.append(xp.where(is_sharp, own, 0))
            if is_norm is not None:
                terms.append(cusp(xp.where(is_norm, own, 0), d.values[at]))
            if radicand is not None and (slope := tangents.get(radicand)) is not None:
                if at in bounded:
                    is_free = is_norm & (motion[radicand] != 0)
                    terms.append(xp.where(is_free, tainted(STEEPEN, slope), 0))
                else:
                    terms.append(xp.where(is_norm, tainted(SPOIL, slope), 0))
        for taints, given in ((descent, sources), (leaving, terms)):
            if found := [it for it in given if it is not None]:
                taints[at] = spread(reduce(xp.add, found), d.nodes[at].shape)
    ends = (at for at in wanted if at in leaving)
    return {at: tainted(last, leaving[at], working(d.nodes[at].dtype)) for at in ends}


def _singular(d: Dependence, at: int) -> tuple[int, Traced] | None:
    """For a root or a pole, the place of its operand, and where that is singular."""
    name = d.names[at]
    place, test = _ROOTS.get(name) or _POLES.get(name) or (-1, _is_zero)
    if place not in d.varied[at]:
        return None
    p = d.point(at)
    found = test(p.operands[place])
    return place, found & (p.y.real < 1) & (p.y != 0) if name == "power" else found


def _is_curved(d: Dependence, at: int, _: int = 0) -> bool:
    name, places = d.names[at], d.varied[at]
    if name in PRODUCTS:
        return len(places) > 1
    return bool(places) and name not in _LINEAR and not (name in _LINEAR_IN_FIRST and places == [0])


def _sites(d: Dependence) -> dict[int, _Site]:
    if {*_ROOTS, *_POLES, *_NORMS, *_LOGARITHMS}.isdisjoint(d.names):
        return {}
    sites: dict[int, _Site] = {}
    is_curved = partial(_is_curved, d)
    near_curve = {*d.before(is_curved), *d.after(is_curved)}
    saturated = set(
        d.before(
            lambda at, place: d.names[at] in (_DIVIDING | _SATURATING if place else _SATURATING)
        )
    )
    orders = _Orders(d)
    # A derivative that a taint has spoiled has no finite derivatives either.
    taints = {at: d.values[at] for at, it in enumerate(d.nodes) if it.op in (SPOIL, STEEPEN)}
    for at in (at for at, name in enumerate(d.names) if taints and name == "add"):
        if found := [taints[it] for it in d.nodes[at].args if it in taints]:
            taints[at] = reduce(xp.add, found)
            sites |= {at: _Site(taints[at] != 0)} if at in d.varied else {}
    for at in (at for at, places in d.varied.items() if places):
        name, p = d.names[at], d.point(at)
        if p.node.op is CUSP and 1 in d.varied[at]:
            sites[at] = _Site((p.x != 0) & (p.y == 0))
        elif name == "weighted_std":
            # That of one element stays zero.
            is_removed = p.node.op.discards(0, p) if isinstance(p.node.op, Composite) else None
            is_kept = p.whole(p.x == p.x if is_removed is None else ~is_removed)
            sites[at] = _Site(None, (p.z == 0) & (p.without_axes(p.total(is_kept)) > 1))
        elif name in _NORMS:
            # The modulus of a real number has no curvature of its own.
            if name not in MODULI or p.x.dtype.kind == "c" or at in near_curve:
                sites[at] = _Site(None, p.z == 0)
        elif at in (near_curve if name in _ROOTS else saturated) and (own := _singular(d, at)):
            sites[at] = orders.site_of(at, own[1])
    for at in _after_lost_range(d):
        site, is_lost = sites.get(at, _Site(None)), abs(d.values[at]) == math.inf
        is_sharp = is_lost if site.is_sharp is None else site.is_sharp | is_lost
        sites[at] = site._replace(is_sharp=is_sharp)
    return sites


def _after_lost_range(d: Dependence) -> list[int]:
    """Where these are infinite, the chain rule has `0 · inf` for a slope that may be ordinary."""
    overflowed = d.after(lambda at: d.names[at] in _OVERFLOWING)
    lost = overflowed | d.after(lambda at: d.names[at] in _UNDERFLOWING)

    def is_softplus(at: int) -> bool:
        """`compositions` has seen to it."""
        inner = d.nodes[at].args[0]
        terms = d.nodes[inner].args if d.names[inner] == "add" else [inner]
        names = [d.names[it] for it in terms if d.nodes[it].op not in (SCALAR, LITERAL)]
        return names == ["exp"] and d.names[at] == ("log" if len(terms) == 2 else "log1p")

    logs = [at for at in lost if d.names[at] in _LOGARITHMS and not is_softplus(at)]
    return sorted([*logs, *(at for at in overflowed if d.names[at] in ("sqrt", "power"))])


class _Orders:
    """How fast each node leaves a zero at which its slope is zero too.

    A smooth function is of order 2 at least, so its square root is a norm, to the first order. A
    modulus is of order 1, and an even power has its own.
    """

    def __init__(self, d: Dependence) -> None:
        self._d = d
        self._orders: dict[int, Traced | float] = {}
        #: Those whose slope is certain to be zero where they are.
        self._sums_of_squares: set[int] = set()
        for at in d.before(lambda at, _: d.names[at] in ("sqrt", "power")):
            self._orders[at] = self._order(at)

    def _order(self, at: int) -> Traced | float:
        d = self._d
        name, args, sources = d.names[at], d.nodes[at].args, d.sources(at)
        is_square = name == "square" or (name in PRODUCTS and args[0] == args[1])
        if is_square or (name in _ADDING and self._sums_of_squares.issuperset(args or [-1])):
            self._sums_of_squares.add(at)
        if is_square or not sources or (name in PRODUCTS and self._share_a_factor(*args)):
            return 2
        if name in _NORMS or name in _ROOTS.keys() - {"power"}:
            return 1
        orders = [self._orders[it] for it in sources]
        if name == "power" and d.varied[at] == [0] and not d.nodes[args[1]].shape:
            exponent = d.point(at).y.real
            is_even = (xp.floor(exponent / 2) * 2 == exponent) | (d.names[args[0]] in _NORMS)
            return xp.where(is_even, exponent, xp.minimum(exponent, 2))
        if name == "where" and len(orders) == 2 and not d.nodes[args[0]].shape:
            return xp.where(d.values[args[0]], *orders)
        orders += [2] * _is_curved(d, at)
        return reduce(xp.minimum if Traced in map(type, orders) else min, orders)

    def _share_a_factor(self, *args: int) -> bool:
        """As in `w * x * x` and `z * z.conj()`."""
        d = self._d
        first, second = (
            {at, *(d.nodes[at].args if d.names[at] in (*PRODUCTS, "conjugate") else ())}
            for at in args
        )
        return any(it in d.varied for it in first & second)

    def site_of(self, at: int, is_singular: Traced) -> _Site:
        name, p = self._d.names[at], self._d.point(at)
        if name not in ("sqrt", "power") or p.dtype.kind == "c":
            return _Site(is_singular)
        inner = p.node.args[0]
        radicand = None if inner in self._sums_of_squares else inner
        # The margin is for the rounding of an exponent such as 1 / 3.
        margin = 1e-2 if p.node.dtype.itemsize < 4 else 1e-6
        is_norm = self._orders[inner] * (0.5 if name == "sqrt" else p.y) > 1 - margin
        if isinstance(is_norm, Traced):
            return _Site(is_singular & ~is_norm, is_singular & is_norm, radicand)
        return _Site(None, is_singular, radicand) if is_norm else _Site(is_singular)
