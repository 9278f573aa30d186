"""The true slope where a formula is pieced together from a step and a kink at one point.

`sign(x) * log1p(abs(x))` is smooth at 0, but the conventions for `sign` and for `abs` give it the
slope 0. So the element-wise steps after `x` are followed from each side of that *seam*. If the two
sides agree, theirs is the slope; if not, it is a real kink or jump, and the conventions hold.

The sides are taken at the seam itself, so beside scalars they cost nothing for each element.
"""

import math
from collections.abc import Callable, Container, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from nonan._array.functions import xp
from nonan._autodiff.dependence import MODULI, PRODUCTS, Dependence
from nonan._autodiff.linear import cast, unless, working
from nonan._autodiff.point import Point
from nonan._autodiff.rules import rules_of, tangent_of
from nonan._ir.dtypes import is_inexact
from nonan._ir.ops import ELEMENT_WISE, Foreign, foreign
from nonan._ir.shapes import broadcast_all
from nonan._trace.traced import Traced

_ORDERINGS = {"less", "less_equal", "greater", "greater_equal"}
#: By its result and its operands, where a step is at its threshold, and its value just beyond.
_JUMPS: dict[str, Callable[..., tuple[Traced, Traced | float]]] = {
    **dict.fromkeys(_ORDERINGS, lambda z, x, y: (x == y, ~z)),
    "floor": lambda z, x: (x == z, z - 1),
    "ceil": lambda z, x: (x == z, z + 1),
    "trunc": lambda z, x: (x == z, z - xp.sign(z)),
    "rint": lambda z, x: (abs(x - z) == 0.5, 2 * x - z),
    "floor_divide": lambda z, x, y: (x % y == 0, z - 1),
    "arctan2": lambda z, y, x: ((x == 0) & (y == 0), math.nan),
}
_EXTREMES = {"maximum", "minimum"}
_KINKS = {*MODULI, *_EXTREMES}
#: With one operand that varies, these are zero where it is.
_SCALINGS = {"multiply", "divide", "negative", "cast"}
#: The most nodes that are followed from a seam, which keeps a gradient's size linear.
_REACH = 64


class Seam(NamedTuple):
    """Where a node has a slope in an earlier one, but no curvature that the rules could give."""

    source: int
    is_at: Traced
    #: It is zero there, and varies with the source.
    gap: Traced
    #: What the conventions lack of the slope in the source; 0 away from the seam.
    lack: Traced
    #: The nodes that were followed.
    region: Container[int]


def seams_of(d: Dependence) -> dict[int, list[Seam]]:
    """By the node at which a step meets a kink."""
    seams: dict[int, list[Seam]] = {}
    taken: set[int] = set()
    steps = _steps(d)
    # A later source keeps what follows it, so that nothing is made up for twice.
    for source in sorted(steps, reverse=True):
        region = _region(d, source, taken)
        if meetings := _meetings(d, region, steps[source]):
            taken.add(source)
            region = [at for at in region if at <= meetings[-1]]
            for at, seam in _seams(d, region, meetings, list(steps[source].values())):
                seams.setdefault(at, []).append(seam)
    return seams


def beyond_jumps(d: Dependence, ignored: Container[int]) -> dict[int, Traced]:
    """Each node that follows a step element by element, if the steps at a threshold crossed it."""
    found: dict[int, Traced] = {}
    for at, (name, node) in enumerate(zip(d.names, d.nodes, strict=True)):
        if _is_elementwise(d, at) and any(it in found for it in node.args):
            operands = [found.get(it, d.values[it]) for it in node.args]
            found[at] = operands[0].trace.node_like(node, operands)
        if name in _JUMPS and any(it in d.varied and it not in ignored for it in node.args):
            jump = _JUMPS[name](d.values[at], *(d.values[it] for it in node.args))
            found[at] = xp.where(*jump, found.get(at, d.values[at]))
    return found


def _is_elementwise(d: Dependence, at: int) -> bool:
    return d.nodes[at].op.kind in ELEMENT_WISE or d.names[at] == "broadcast"


def _steps(d: Dependence) -> dict[int, dict[int, int | None]]:
    """By a node that varies, each step that it takes, and the node of its threshold, unless 0."""
    found: dict[int, dict[int, int | None]] = {}
    for at, (name, node) in enumerate(zip(d.names, d.nodes, strict=True)):
        varied = [it for it in node.args if it in d.varied]
        if len(varied) != 1 or (name != "sign" and name not in _ORDERINGS):
            continue
        (source,), threshold = varied, next((it for it in node.args if it not in varied), None)
        while name == "sign" and d.names[source] in _SCALINGS and len(d.varied[source]) == 1:
            if d.names[source] == "divide" and d.varied[source] != [0]:
                break
            (source,) = d.sources(source)
        if d.nodes[source].dtype.kind != "c":
            found.setdefault(source, {})[at] = threshold
    return found


def _region(d: Dependence, source: int, taken: Container[int]) -> list[int]:
    """The source, and in order what follows from it element by element, up to those taken."""
    found, followed = [source], {source}
    for at in range(source + 1, len(d.nodes)):
        node = d.nodes[at]
        if not _is_elementwise(d, at) or node.dtype.kind == "c" or followed.isdisjoint(node.args):
            continue
        if rules_of(node.op) or not is_inexact(node.dtype):
            found.append(at)
            if at not in taken:
                followed.add(at)
        if len(found) == _REACH:
            break
    return found


def _meetings(d: Dependence, region: list[int], steps: Container[int]) -> list[int]:
    """Where two numbers meet after a step and a kink. A mask on one number only discards."""
    stepped, kinked, folded, chosen = (set[int]() for _ in range(4))
    numbers, found = {region[0]}, []
    for at in region[1:]:
        name, args = d.names[at], set(d.nodes[at].args)
        if at in steps or args & stepped:
            stepped.add(at)
        # The square of a sign is its modulus.
        is_modulus = (name == "power" or d.is_square(at)) and d.names[d.nodes[at].args[0]] == "sign"
        if at in d.varied and (name in _KINKS or is_modulus or args & kinked):
            kinked.add(at)
        if d.nodes[at].dtype.kind != "b" and (name != "cast" or args & numbers):
            numbers.add(at)
        are_two = at in stepped and len(args & numbers) > 1
        # Choices among choices are any piecewise function, so those count only in a product.
        is_bent = args & folded or (name in PRODUCTS and args & chosen)
        if are_two and (at in kinked or (is_bent and len(args & stepped) > 1)):
            found.append(at)
        # `sign(x) * x` and `where(x < 0, -x, x)` are kinks too, which a step may straighten.
        if args & folded or (are_two and name in PRODUCTS):
            folded.add(at)
        if args & chosen or (are_two and name == "where"):
            chosen.add(at)
    return found


def _seams(
    d: Dependence, region: list[int], meetings: list[int], thresholds: list[int | None]
) -> Iterator[tuple[int, Seam]]:
    source = region[0]
    x, earlier = d.values[source], list[Traced]()
    for threshold in dict.fromkeys(thresholds):
        point = x.trace.number(0, x.dtype) if threshold is None else d.values[threshold]
        is_new = reduce(xp.bitwise_and, (point != it for it in earlier), point == point)
        earlier.append(point)
        on, right, left = (_Side(d, source, point, it) for it in (0, 1, -1))
        for at in region[1:]:
            for side in on, right, left:
                side.follow(at)
            if at not in meetings or not all(at in it.slopes for it in (on, right, left)):
                continue
            slope, lack = right.slopes[at], right.slopes[at] - on.slopes[at]
            is_smooth = is_new & xp.isfinite(lack) & _agree(slope, left.slopes[at])
            is_smooth &= reduce(xp.bitwise_or, on.ties)
            for side in right, left:
                is_smooth = is_smooth & _agree(side.values[at], on.values[at])
            lack = xp.where(is_smooth, lack, 0)
            on.slopes[at] = on.slopes[at] + lack
            is_at = (x == point) & is_smooth
            yield at, Seam(source, is_at, x - point, unless(x != point, lack), region)


def _agree(x: Traced, y: Traced) -> Traced:
    """But for the rounding of a few steps."""
    x, y = (cast(it, working(it.dtype)) for it in (x, y))
    return abs(x - y) <= xp.minimum(abs(x), abs(y)) * (8 * float(np.finfo(x.dtype).eps))


class _Side:
    """The limits of values and slopes as the source comes to a point, from the side of this sign.

    With the sign 0 they are those at the point, by the conventions.
    """

    def __init__(self, d: Dependence, source: int, point: Traced, sign: int) -> None:
        self._d, self._sign = d, sign
        self.values = {source: point}
        self.slopes = {source: point.trace.number(1, working(point.dtype))}
        #: For each kink so far, and each product that may be one, whether the point is on it.
        self.ties: list[Traced] = []

    def follow(self, at: int) -> None:
        d = self._d
        node, name = d.nodes[at], d.names[at]
        args = node.args[:1] if name == "broadcast" else node.args
        operands = [self.values.get(it, d.values[it]) for it in args]
        slopes = [self.slopes.get(it) for it in args]
        if isinstance(op := node.op, Foreign):
            op = foreign(op.ufunc, op.which, tuple(not it.shape for it in operands))
        node = node._replace(op=op, shape=broadcast_all(it.shape for it in operands))
        trace = operands[0].trace
        value = self.values[at] = trace.node_like(node, operands)
        if name in _KINKS:
            self.ties.append(operands[0] == (operands[1] if name in _EXTREMES else 0))
        elif name in PRODUCTS and len(self.values.keys() & args) > 1:
            self.ties.append(value == 0)
        if not (given := [it for it in slopes if it is not None]):
            return
        # How each operand moves, away from the point.
        moves = [
            trace.zeros(given[0].dtype, ()) if it is None else it * self._sign for it in slopes
        ]
        if is_inexact(node.dtype):
            slope = tangent_of(Point.at(node, operands, value), slopes)
            if slope is not None and self._sign and name in _KINKS:
                move = getattr(xp, name)(*moves) if name in _EXTREMES else abs(moves[0])
                slope = xp.where(self.ties[-1], move * self._sign, slope)
            self.slopes |= {} if slope is None else {at: slope}
        if self._sign and name == "sign":
            self.values[at] = xp.where(value == 0, cast(xp.sign(moves[0]), node.dtype), value)
        elif self._sign and name in (*_ORDERINGS, "equal", "not_equal"):
            self.values[at] = xp.where(operands[0] == operands[1], getattr(xp, name)(*moves), value)
