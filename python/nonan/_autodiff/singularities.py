"""Keeps a zero from winning where that would invent a derivative.

At the zero of a root, and at a pole, a slope is infinite, and its product with a step that is
merely flat may have any limit. So beside the tangents go taints: from the inputs to each such
*singular* element, and from there to the results, where they turn the derivative into NaN. A taint
is linear in its tangent, so it serves both modes. An element that is discarded passes none.

A norm is singular only from the second derivative on, so its taint passes through a `cusp`. So does
that of a *kink* at which the formula may yet be smooth.
"""

import math
from collections.abc import Callable, Container, Mapping
from functools import partial, reduce
from typing import NamedTuple

from nonan._array.functions import xp
from nonan._autodiff.dependence import (
    ADDING,
    DIVIDING,
    MODULI,
    PRODUCTS,
    Dependence,
    Taints,
    is_zero,
)
from nonan._autodiff.linear import PLUS_LATENT, Auxiliary, spread, unless, working
from nonan._autodiff.seams import Seam, beyond_jumps
from nonan._autodiff.taints import (
    CUSP,
    LATENT_IN,
    LATENT_OUT,
    SPOIL,
    STEEPEN,
    TAINT,
    cusp,
    taint_where,
)
from nonan._ir.ops import LITERAL, SCALAR, Composite
from nonan._trace.traced import Traced


def _is_unit(x: Traced) -> Traced:
    return (x == 1) | (x == -1)


#: By the name of an op, the place of the operand at which it can be singular, and a test of that.
_Tests = dict[str, tuple[int, Callable[[Traced], Traced]]]
_ROOTS: _Tests = {
    **dict.fromkeys(("sqrt", "power"), (0, is_zero)),
    **dict.fromkeys(("arcsin", "arccos", "arccosh"), (0, _is_unit)),
}
_POLES: _Tests = {
    **dict.fromkeys(("log", "log2", "log10", "reciprocal"), (0, is_zero)),
    **dict.fromkeys(("divide", "xdivy", "xlogy"), (1, is_zero)),
    "log1p": (0, lambda x: x == -1),
    "arctanh": (0, _is_unit),
}
_NORMS = {"hypot", "euclidean", "norm", "weighted_std", *MODULI}
#: A pole matters only before a divisor or one of these, which can make its infinity finite.
_SATURATING = {"exp", "exp2", "expm1", "expit", "tanh", "arctan", "arctan2", "logaddexp", "power"}
_SATURATING |= {"reciprocal", "reciprocal_no_nan", "logsumexp", "softmax", "log_softmax"}
_SATURATING |= {"softmax_cross_entropy", "softmax_cross_entropy_of_labels", "softmax_kl_div"}
_SATURATING |= {"softmax_cross_entropy_of_one_hot"}
#: These leave the range at ordinary operands, and a logarithm or a root would have come back.
_OVERFLOWING = {"exp", "exp2", "expm1", "sinh", "cosh"}
_UNDERFLOWING = {"softmax", "expit"}
_LOGARITHMS = {"log", "log2", "log10", "log1p", "xlogy", "xlog1py"}
_LOGARITHMS |= {"cross_entropy", "rel_entr", "kl_div"}
#: These are flat only where they discard: always, or if just one operand varies, or just the first.
_LINEAR = {"subtract", "negative", "where", "gather", "add_at", "scatter_add", *ADDING}
_LINEAR |= {"plus_latent"}
_LINEAR_IN_FIRST = {"chain_quotient", "weighted_sum", "weighted_mean", *DIVIDING}


class _Site(NamedTuple):
    """A node that can be singular. Each mask may be None."""

    #: Where it is singular at once; and where it is a norm at zero.
    is_sharp: Traced | None
    is_norm: Traced | None = None
    #: The operand whose slope must be zero too for it to be a norm, unless that is certain.
    radicand: int | None = None
    #: The operand that must come of a singular element for it to be sharp.
    factor: int | None = None

    def or_sharp(self, more: Traced) -> "_Site":
        return self._replace(is_sharp=more if self.is_sharp is None else self.is_sharp | more)


_Held = Mapping[int, tuple[int, Traced]]
_Seams = Mapping[int, list[Seam]]


def held_by_bounds(d: Dependence) -> dict[int, tuple[int, Traced]]:
    """For a root or a pole, its operand's place, and where a constant bound holds that singular."""
    found = {at: it for at in d.after(d.is_bounded) if (it := _singular(d, at))}
    motion = d.motion(d.before(lambda at, _: at in found))
    return {
        at: (place, is_singular & (motion[d.nodes[at].args[place]] == 0))
        for at, (place, is_singular) in found.items()
    }


def spoiled(
    d: Dependence, tangents: Mapping[int, Traced], wanted: list[int], held: _Held, seams: _Seams
) -> dict[int, Traced]:
    """The tangents, with the taints that reach the wanted nodes added to theirs."""
    of_sites = _of_sites(d, tangents, _sites(d, seams))
    of_kinks = _of_kinks(d, tangents, seams, held), LATENT_OUT
    found = dict(tangents)
    for leaving, last in of_sites, of_kinks:
        # A latent taint is 0, and matters only once it is differentiated.
        plus = PLUS_LATENT if last is LATENT_OUT else xp.add
        for at in sorted(leaving.keys() & wanted):
            taint = last(leaving[at], dtype=working(d.nodes[at].dtype))
            found[at] = plus(found[at], taint) if at in found else taint
    return found


def _reaching(
    d: Dependence, tangents: Mapping[int, Traced], ends: Container[int], first: Auxiliary
) -> tuple[Taints, Taints]:
    """Of the nodes before these: their taints from the inputs, and their motion."""
    early = d.before(lambda at, _: at in ends)
    motion = d.motion(early)
    return d.reaching(early, lambda at: first(tangents[at], dtype=TAINT), motion), motion


def _of_kinks(d: Dependence, tangents: Mapping[int, Traced], seams: _Seams, held: _Held) -> Taints:
    """Apart from the others, so that no first derivative computes any of them."""
    if not seams:
        return {}
    reaching, _ = _reaching(d, tangents, seams, LATENT_IN)
    leaving: dict[int, Traced] = {}
    for at in d.varied:
        shape, taint = d.nodes[at].shape, d.pushed(at, leaving, {})
        terms = [] if taint is None else [unless(held[at][1], taint) if at in held else taint]
        for seam in (it for it in seams.get(at, ()) if it.source in reaching):
            own = xp.where(seam.is_at, reaching[seam.source], 0)
            terms.append(cusp(spread(own, shape), spread(seam.gap, shape)))
        if terms:
            leaving[at] = reduce(xp.add, terms)
    return leaving


def _of_sites(
    d: Dependence, tangents: Mapping[int, Traced], sites: Mapping[int, _Site]
) -> tuple[Taints, Auxiliary]:
    """The taints that have left a singular element, and the op that makes tangents of them."""
    if not sites:
        return {}, SPOIL
    is_latent = all(it.is_sharp is None and it.radicand is None for it in sites.values())
    first, last = (LATENT_IN, LATENT_OUT) if is_latent else (SPOIL, SPOIL)
    (reaching, motion), bounded = _reaching(d, tangents, sites, first), d.after(d.is_bounded)
    inward = partial(d.pushed, doubts=motion, stops_at_bounds=True)
    # What comes of a singular element at all, and what the taints reach by way of one.
    descent: dict[int, Traced] = {}
    leaving: dict[int, Traced] = {}
    for at in d.varied:
        sources, terms = [d.pushed(at, descent, descent)], [d.pushed(at, leaving, descent)]
        if d.names[at] == "sign":
            # Its zero is no mask: `sign(x) * sqrt(abs(x))` is not flat there.
            sources.append(taint_where(d.values[at] == 0))
        if at in sites and (own := inward(at, reaching)) is not None:
            is_sharp, is_norm, radicand, factor = sites[at]
            if factor is not None and is_sharp is not None:
                is_sharp = is_sharp & (descent[factor] != 0) if factor in descent else None
            sources += [taint_where(it) for it in (is_sharp, is_norm) if it is not None]
            if is_sharp is not None:
                terms.append(xp.where(is_sharp, own, 0))
            if is_norm is not None:
                terms.append(cusp(xp.where(is_norm, own, 0), d.values[at]))
            if radicand is not None and (slope := tangents.get(radicand)) is not None:
                if at in bounded:
                    is_free = is_norm & (motion[radicand] != 0)
                    terms.append(xp.where(is_free, STEEPEN(slope, dtype=TAINT), 0))
                else:
                    terms.append(xp.where(is_norm, SPOIL(slope, dtype=TAINT), 0))
        for taints, given in ((descent, sources), (leaving, terms)):
            if found := [it for it in given if it is not None]:
                taints[at] = spread(reduce(xp.add, found), d.nodes[at].shape)
    return leaving, last


def _singular(d: Dependence, at: int) -> tuple[int, Traced] | None:
    """For a root or a pole, the place of its operand, and where that is singular."""
    name = d.names[at]
    place, test = _ROOTS.get(name) or _POLES.get(name) or (-1, is_zero)
    if place not in d.varied[at]:
        return None
    p = d.point(at)
    found = test(p.operands[place])
    return place, found & (p.y.real < 1) & (p.y != 0) if name == "power" else found


def _is_curved(d: Dependence, at: int, _: int = 0) -> bool:
    name, places = d.names[at], d.varied[at]
    if name in PRODUCTS or name == "matmul":
        return len(places) > 1
    return bool(places) and name not in _LINEAR and not (name in _LINEAR_IN_FIRST and places == [0])


def _sites(d: Dependence, seams: _Seams) -> dict[int, _Site]:
    if {*_ROOTS, *_POLES, *_NORMS, *_LOGARITHMS, CUSP.name}.isdisjoint(d.names):
        return {}
    sites: dict[int, _Site] = {}
    is_curved = partial(_is_curved, d)
    near_curve = {*d.before(is_curved), *d.after(is_curved)}
    saturated = set(
        d.before(
            lambda at, place: d.names[at] in (DIVIDING | _SATURATING if place else _SATURATING)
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
        sites[at] = sites.get(at, _Site(None)).or_sharp(abs(d.values[at]) == math.inf)
    for at, site in sites.items():
        # The rule of a root says so too, but a flat step after it would win over that.
        if d.names[at] in ("sqrt", "power") and d.follows_overflow(at):
            p = d.point(at)
            is_lost = p.x == (math.inf if d.names[at] == "sqrt" else _inf_for_roots(p.y))
            sites[at] = site.or_sharp(is_lost)
    return sites | _switched_norms(d, sites) | _signed_norms(d, sites, seams)


def _inf_for_roots(exponent: Traced) -> Traced:
    """And NaN, which nothing equals, for the other exponents."""
    is_root = (exponent.real < 1) & (exponent != 0)
    return xp.where(is_root, math.inf, exponent.dtype.type(math.nan))


def _signed_norms(d: Dependence, sites: Mapping[int, _Site], seams: _Seams) -> dict[int, _Site]:
    """A sign times a function of a norm, where both are zero, may have any slope.

    A seam finds that of a modulus, but not of another norm, nor if the sign is of another node.
    """
    signs: set[int] = set()
    found: dict[int, _Site] = {}
    norms = {at for at, it in sites.items() if it.is_norm is not None}
    for at in d.varied if "sign" in d.names and norms else ():
        name, args = d.names[at], d.nodes[at].args
        if name == "sign" or not (_is_curved(d, at) or signs.isdisjoint(d.sources(at))):
            signs.add(at)
        elif name in ("multiply", "mul_no_nan") and len(signs.intersection(args)) == 1:
            (other,), own = (it for it in args if it not in signs), seams.get(at)
            missed = {
                it
                for it in norms
                if not own or (d.names[it] not in MODULI and any(it in of.region for of in own))
            }
            if other in missed or other in d.after(missed.__contains__):
                p = d.point(at)
                found[at] = _Site((p.x == 0) & (p.y == 0), factor=other)
    return found


def _switched_norms(d: Dependence, sites: Mapping[int, _Site]) -> dict[int, _Site]:
    """Any step at its threshold may be a sign, as in `where(x < 0, -r, r)` and `r * cos(angle)`."""
    norms = {at for at, it in sites.items() if it.is_norm is not None}
    # The kink of a real modulus is left to the seams.
    norms -= {at for at in norms if d.names[at] in MODULI and d.point(at).x.dtype.kind != "c"}
    rising = norms | d.after(norms.__contains__)
    # These stay on one side of their zero, so a comparison of them only masks it.
    radicands = {d.nodes[at].args[0] for at in norms if d.names[at] in _ROOTS}
    unsigned = rising | d.sums_of_squares | radicands
    beyond, found = beyond_jumps(d, unsigned) if norms else {}, {}
    for at in sorted(rising & beyond.keys()):
        name, args, p = d.names[at], d.nodes[at].args, d.point(at)
        if name == "where" and args[0] in beyond and rising.issuperset(args[1:]):
            found[at] = _Site((p.x != beyond[args[0]]) & (p.y == p.operands[2]), factor=args[1])
        for place in (0, 1) if name in PRODUCTS else (1,) if name in DIVIDING else ():
            step, factor = args[place], args[1 - place]
            if step in beyond and factor in rising and d.nodes[step].dtype.kind != "b":
                turns = ~((p.operands[place] * p.worked(beyond[step])).real >= 0)
                found[at] = _Site(turns & (p.operands[1 - place] == 0), factor=factor)
    return {at: it for at, it in found.items() if at not in sites}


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
        for at in d.before(lambda at, _: d.names[at] in ("sqrt", "power")):
            self._orders[at] = self._order(at)

    def _order(self, at: int) -> Traced | float:
        d = self._d
        name, args, sources = d.names[at], d.nodes[at].args, d.sources(at)
        if d.is_square(at) or not sources or (name in PRODUCTS and self._share_a_factor(*args)):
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
        radicand = None if inner in self._d.sums_of_squares else inner
        # The margin is for the rounding of an exponent such as 1 / 3.
        margin = 1e-2 if p.node.dtype.itemsize < 4 else 1e-6
        is_norm = self._orders[inner] * (0.5 if name == "sqrt" else p.y) > 1 - margin
        if isinstance(is_norm, Traced):
            return _Site(is_singular & ~is_norm, is_singular & is_norm, radicand)
        return _Site(None, is_singular, radicand) if is_norm else _Site(is_singular)
