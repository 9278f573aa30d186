"""One graph for all the lengths that a compiler's symbols may take.

A graph has only integers. So the body is traced with a *stand-in* for each symbolic length: the
value that it has when each symbol is a different multiple of its example. The body itself is
shown the framework's symbols, so that the framework guards whatever it does with them.

A stand-in may equal another number by accident, or get into a constant. Two *probes* with different
multiples must therefore give the same graph. Where they do not, or the body fails, symbols are
fixed at their examples: as few as will do.
"""

import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nonan._array.operands import Opaque
from nonan._frameworks.formula import Formula
from nonan._frameworks.trace import Framework
from nonan._ir.resize import outline_of, renumbering, resized
from nonan._ir.shapes import Mismatch, Shape
from nonan._ir.views import slice_of

#: Multiplying by these primes keeps a length's divisors, and its remainder by 4.
_MULTIPLES = (13, 17, 29, 37, 41, 53, 61, 73, 89, 97, 101, 109, 113, 137, 149, 157)
#: For a symbol that has no example.
_EXAMPLE = 24
#: What each probe adds to the multiples. Lengths such as `n // 2` and `n - n // 2` may be equal in
#: the first and apart in the next. Only the last probes have the framework guard that they are
#: equal.
_OFFSETS = (0, 0, 1, 1, 0, 0)
_FIRST_TO_GUARD = 4
#: Two expressions that are equal at all of these are one length.
_SAMPLES = (*range(1, 34), 1009, 10**6 + 3, 2**31 - 1)
_CONTENTS = operator.attrgetter("inputs", "nodes", "results")


class Recording(NamedTuple):
    """Of one run of a body."""

    formula: Formula
    leaves: Sequence[Any]
    returned: Any
    #: The places of the results that are weakly typed.
    weak: tuple[int, ...]


class _Unsuitable(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "the body of this fused function records other numbers each time that it runs, so it "
            "cannot be compiled; pass what is random or keeps changing as an argument. With "
            "symbolic lengths, so too what is built from a length, such as the padding of np.pad"
        )


class Probe:
    def __init__(
        self, framework: Framework, turn: int, examples: dict[str, Any], fixed: Collection[str]
    ) -> None:
        self._framework, self._turn, self._examples, self._fixed = framework, turn, examples, fixed
        #: By their stand-ins, the symbolic lengths; and apart from them, those that are fixed.
        self.lengths: dict[int, Any] = {}
        self._fixed_lengths: list[Any] = []

    def _value_of(self, symbol: str) -> int:
        example = self._examples[symbol] or _EXAMPLE
        place = list(self._examples).index(symbol) + self._turn
        multiple = example * _MULTIPLES[place % len(_MULTIPLES)]
        return int(example if symbol in self._fixed else multiple + _OFFSETS[self._turn])

    def _evaluate(self, length: Any) -> int:
        symbols = self._framework.symbols_of(length)
        self._examples.update(symbols)
        return self._framework.evaluate(length, {it: self._value_of(it) for it in symbols})

    def is_symbolic(self, value: object) -> bool:
        return isinstance(value, self._framework.length_class)

    def stand_in(self, length: Any) -> int:
        if not self.is_symbolic(length):
            return operator.index(length)
        value = self._evaluate(length)
        # The smallest numbers have meanings of their own, as 1 has in broadcasting.
        if value < 4 or all(it in self._fixed for it in self._framework.symbols_of(length)):
            self._fixed_lengths.append(length)
        elif not self._are_one(self.lengths.setdefault(value, length), length):
            raise _Unsuitable
        return value

    def _are_one(self, first: Any, second: Any) -> bool:
        def are_equal_at(sample: int) -> bool:
            values = {it: sample + 35 * at for at, it in enumerate(self._examples)}
            evaluate = self._framework.evaluate
            return evaluate(first, values) == evaluate(second, values)

        if str(first) == str(second) or all(map(are_equal_at, _SAMPLES)):
            return True
        return self._turn >= _FIRST_TO_GUARD and bool(first == second)

    def stand_ins(self, lengths: Any) -> Shape:
        given = lengths if np.iterable(lengths) and not self.is_symbolic(lengths) else [lengths]
        return tuple(map(self.stand_in, given))

    def symbolic(self, shape: Shape) -> tuple[Any, ...]:
        return renumbering(self.lengths)(shape)

    def reshaped(self, source: Shape, wanted: Any) -> Shape:
        """The stand-ins for what `reshape` is given."""
        shape, size = self.stand_ins(wanted), math.prod(self.symbolic(source))
        known = math.prod(self.symbolic(tuple(it for it in shape if it >= 0)))
        unknown = [it for it in shape if it < 0]
        if len(unknown) == 1 and 0 not in shape:
            rest = size // known
            # Only where it holds for the stand-ins, or the guard would fix a symbol needlessly.
            if not math.prod(source) % (math.prod(shape) // unknown[0]) and rest * known == size:
                return tuple(self.stand_in(rest) if it < 0 else it for it in shape)
        elif not unknown and size == known:
            return shape
        raise ValueError(f"cannot reshape the shape {self.symbolic(source)} into {wanted}")

    def key(self, source: Shape, items: Sequence[Any]) -> tuple[Any, ...]:
        """The basic index that does to the stand-ins what this one does to the lengths."""
        used = [at for at, it in enumerate(items) if it is not None and it is not ...]
        ellipsis = next((at for at, it in enumerate(items) if it is ...), len(items))
        key, lengths = list(items), self.symbolic(source)
        for place, at in enumerate(used if len(used) <= len(source) else ()):
            axis = place if at < ellipsis else place - len(used)
            key[at] = self._item(items[at], lengths[axis], source[axis])
        return tuple(key)

    def _item(self, item: Any, length: Any, stand_in: int) -> int | slice:
        if not isinstance(item, slice):
            if not -length <= item < length:
                raise IndexError(f"index {item} is out of bounds for an axis with size {length}")
            return self.stand_in(item + length if item < 0 else item)
        if item.start is item.stop is item.step is None:
            return item
        step = 1 if item.step is None else operator.index(item.step)
        greater = self._framework.greater
        low, high = (0, length) if step > 0 else (-1, length - 1)

        def bound(given: Any, default: Any) -> Any:
            if given is None:
                return default
            return greater(given + length, low) if given < 0 else -greater(-given, -high)

        start, stop = map(bound, (item.start, item.stop), (low, high)[:: 1 if step > 0 else -1])
        span = greater(stop - start if step > 0 else start - stop, 0)
        count = span if abs(step) <= 1 else (span - 1) // abs(step) + 1
        if step < 0:  # Its transpose starts at these.
            self.stand_ins([count - 1, start + (count - 1) * step])
        first, count = self.stand_ins([start, count])
        pick = range(first, first + count * step, step)
        if range(stand_in)[slice_of(pick)] != pick:
            raise _Unsuitable
        return slice_of(pick)

    def unify(self, error: BaseException | None) -> None:
        """Has the framework take the lengths that did not match for one, if their examples are."""
        while error and not isinstance(error, Mismatch):
            error = error.__context__
        known = {self._evaluate(it): it for it in self._fixed_lengths} | self.lengths
        for pair in error.pairs if isinstance(error, Mismatch) else ():
            first, second = renumbering(known)(pair)
            for ours, theirs in self._counterparts(first, second) or [(first, second)]:
                bool(ours == theirs)

    def _counterparts(self, *lengths: Any) -> list[tuple[Any, Any]]:
        """The framework cannot solve `b * t == c * u`, which comes of two arrays of one shape."""
        if not all(map(self.is_symbolic, lengths)):
            return []
        first, second = map(self._framework.symbols_of, lengths)
        ours = [it for it in self._examples if it in first and it not in second]
        theirs = [it for it in self._examples if it in second and it not in first]
        by_name = {str(it): it for it in self.lengths.values()}
        are_alike = [first[it] for it in ours] == [second[it] for it in theirs]
        if len(ours) < 2 or not are_alike or not by_name.keys() >= {*ours, *theirs}:
            return []
        return [(by_name[it], by_name[other]) for it, other in zip(ours, theirs, strict=True)]

    def is_outdated(self) -> bool:
        """Whether a guard has since replaced one of its symbols."""
        return any(self._evaluate(it) != value for value, it in self.lengths.items())

    def agrees(self, own: Recording, other: "Probe", others: Recording) -> bool:
        by_name = {str(it): value for value, it in other.lengths.items()}
        new = {value: by_name.get(str(it), -1) for value, it in self.lengths.items()}
        first, second = own.formula.graph, others.formula.graph
        if -1 in new.values() or _CONTENTS(resized(first, new)) != _CONTENTS(second):
            return False
        later = renumbering(new)(outline_of(first).later_starts)
        # A length such as `n % 4` may be the same in both, and so be taken for a constant.
        constant = [(it, value) for value, it in self.lengths.items() if new[value] == value]
        constant += [(it, self._evaluate(it)) for it in self._fixed_lengths]
        return (
            later == outline_of(second).later_starts
            and list(map(_bytes_of, own.leaves)) == list(map(_bytes_of, others.leaves))
            and all(it == value for it, value in constant)
        )

    def bound(self, recording: Recording) -> Recording:
        graph = recording.formula.graph
        used = tuple(sorted(outline_of(graph).numbers().intersection(self.lengths)))
        return recording._replace(formula=Formula(graph, used, self.symbolic(used)))


def _bytes_of(leaf: Any) -> bytes | None:
    values = leaf.values if type(leaf) is Opaque else leaf
    return values.tobytes() if isinstance(values, np.ndarray) else None


def _choices(examples: dict[str, Any]) -> Iterator[Collection[str]]:
    """Of symbols to fix. The last is all of them, with those yet to be met."""
    yield ()
    # The last axes are the likeliest to be constant.
    symbols = [it for it in reversed(examples) if examples[it] is not None]
    if symbols and len(symbols) == len(examples):
        yield from itertools.chain(*(itertools.combinations(symbols, it) for it in (1, 2)))
        yield examples


def for_any_lengths(framework: Framework, record: Callable[[Probe], Recording]) -> Recording:
    examples: dict[str, Any] = {}

    def probed(turn: int, fixed: Collection[str]) -> tuple[Probe, Recording]:
        while True:
            probe = Probe(framework, turn, examples, fixed)
            try:
                recording = record(probe)
            except Exception as error:
                probe.unify(error)
                if not probe.is_outdated():
                    raise
            else:
                if not probe.is_outdated():
                    return probe, recording

    for fixed in _choices(examples):
        earlier: list[tuple[Probe, Recording]] = []
        failure: Exception = _Unsuitable()
        for turn in range(len(_OFFSETS)):
            try:
                probe, recording = probed(turn, fixed)
            except Exception as error:
                failure = failure if isinstance(error, _Unsuitable) else error
                continue
            if any(probe.agrees(recording, *it) for it in earlier):
                return probe.bound(recording)
            earlier.append((probe, recording))
    if examples and fixed is not examples:
        failure.add_note(f"Other numbers stood in for the symbolic lengths {', '.join(examples)}.")
    raise failure
