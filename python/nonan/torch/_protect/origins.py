"""A dispatch mode that follows each NaN and infinity from the place where it arises.

Beside each storage it keeps, for each place, a mask of the elements that are not finite because of
it. An op's results get their masks by running it again with the other places' elements made finite.
"""

import bisect
import cmath
import inspect
import os
import sysconfig
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from nonan._frameworks.report import Location, Place
from nonan.torch import _internals as internals
from nonan.torch._internals import Node, Op
from nonan.torch._protect import host, nodes
from nonan.torch._protect.elements import UNIT, view_of
from nonan.torch._protect.products import is_dense, tensors_in

#: It is in the domain of nearly every op.
_HARMLESS = 0.5
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_ENTRY = os.path.join(_OURS, "torch", "_protect", "diagnosis.py")
_FRAMEWORK = (os.path.dirname(torch.__file__) + os.sep, _OURS, "<frozen")
_LIBRARIES = tuple(sysconfig.get_path(it) + os.sep for it in ("purelib", "platlib", "stdlib"))


@dataclass
class Example:
    """One of the elements that a place has made, and how many there are."""

    value: complex
    operands: tuple[complex, ...] = ()
    count: int = 0


Masks = dict[Place, Tensor]


class Origins(internals.DispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self._names = names
        self.places: dict[Place, Example] = {}
        #: The tensors that require a gradient and were not computed.
        self.leaves: dict[int, Tensor] = {}
        self._masks: weakref.WeakKeyDictionary[Any, Masks] = weakref.WeakKeyDictionary()
        self._made: weakref.WeakSet[Any] = weakref.WeakSet()
        self._overwritten: list[tuple[Tensor, Tensor]] = []
        #: The op and the line of each node, in the order of their sequence numbers.
        self._calls: list[tuple[int, str, Location | None]] = []
        self.is_recording = True
        self.has_seen_backward = False

    def places_of(self, tensor: Tensor) -> Masks:
        tensor = internals.stored_values(internals.levels(tensor)[-1].detach())
        if not _is_tracked(tensor):
            return {}
        masks = self._masks.get(tensor.untyped_storage(), {})
        bad = ~tensor.isfinite() if masks else None
        found = {place: view_of(it, tensor).any(-1) & bad for place, it in masks.items()}
        return {place: it for place, it in found.items() if it.any()}

    def call_of(self, node: Node) -> tuple[str, Location | None]:
        number = internals.sequence_number(internals.inner(node))
        at = bisect.bisect_left(self._calls, number, key=lambda it: it[0])
        kind = nodes.kind_of(node)
        if at == len(self._calls) or number < self._calls[0][0]:
            return kind.name, None
        _, name, location = self._calls[at]
        return kind.name if kind.is_opaque else name, location

    def restore(self) -> None:
        """Undoes the writes to tensors that were there before, such as running statistics."""
        for tensor, values in reversed(self._overwritten):
            tensor.data.copy_(values)

    def __torch_dispatch__(
        self, op: Op, _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with internals.with_lazy_tensors():
            return self._run(op, args, kwargs or {})

    def _run(self, op: Op, args: Sequence[Any], kwargs: Any) -> Any:
        if not internals.is_operator(op):
            return op(*args, **kwargs)
        place = self._place(op)
        operands = tensors_in([*args, *kwargs.values()])
        if internals.name_of(op) == "lift_fresh":  # A literal, such as `torch.tensor(nan)`.
            self._made.add(args[0].untyped_storage())
        for it in operands:
            self.meet(it, place.location)
        written = _written(op, args, kwargs)
        self._overwritten += [
            (it.data, it.clone()) for it in written if it.untyped_storage() not in self._made
        ]
        is_view = internals.is_view(op) and all(map(is_dense, operands))
        given = {} if is_view else {id(it): self.places_of(it) for it in operands}
        before = {id(it): it.clone() for it in written}
        results = op(*args, **kwargs)
        if is_view:
            return results
        made = [internals.stored_values(it) for it in tensors_in([results]) or written]
        for it in made:
            if host.has_values(it) and not any(it is other for other in written):
                self._made.add(it.untyped_storage())
                if "empty" in place.op and internals.name_of(op) == place.op:
                    it.zero_()  # Its garbage is no NaN of the user's.
        call = _Call(op, args, kwargs, before, given)
        for index, it in enumerate(made):
            if _is_tracked(it):
                self._write(it, self._explain(call, index, it, place))
        return results

    def meet(self, tensor: Tensor, location: Location | None) -> None:
        """A tensor that no op has made is an argument, or one that the function closes over."""
        if tensor.requires_grad and tensor.is_leaf and internals.current_node() is None:
            self.leaves[id(tensor)] = tensor
        name = self._names.get(id(tensor))
        tensor = internals.stored_values(tensor)
        if not _is_tracked(tensor) or host.total(tensor).isfinite():
            return
        bad = ~tensor.isfinite()
        for it in self.places_of(tensor).values():
            bad = bad & ~it
        if bad.any():
            if tensor.untyped_storage() in self._made:
                place = Place("tensor", location, "forward")
            else:
                shape = ", ".join(map(str, tensor.shape))
                name = name or f"of shape ({shape}) that is closed over"
                place = Place(name, location, "argument")
            self._record(place, tensor, bad, [])
            self._write(tensor, self.places_of(tensor) | {place: bad})

    def _place(self, op: Op) -> Place:
        name = internals.name_of(op)
        node = internals.current_node()
        # A checkpoint runs forward ops again in the backward pass, with gradients on.
        files = (it.f_code.co_filename for it in _frames())
        if node and not (torch.is_grad_enabled() and torch.utils.checkpoint.__file__ in files):
            found = Place(*self.call_of(node), "backward")
            self.has_seen_backward = True
        else:
            found = Place(name, _user_line(), "forward")
        number = internals.next_sequence_number() - 1
        if not self._calls or self._calls[-1][0] < number:
            self._calls.append((number, found.op, found.location))
        return found

    def _explain(self, call: "_Call", index: int, result: Tensor, place: Place) -> Masks:
        if host.total(result).isfinite() or not (bad := ~result.isfinite()).any():
            return {}
        sources = call.sources()
        if not sources:
            self._record(place, result, bad, call.operands())
            return {place: bad}
        if call.has_workspace():
            return dict.fromkeys(sources, bad)
        own = bad & ~call.again(index, keep=None).isfinite()
        found = {
            it: bad & ~own & (len(sources) == 1 or ~call.again(index, keep=it).isfinite())
            for it in sources
        }
        # What needs two places to be so, as `maximum` of two -inf does, is put down to both.
        unexplained = bad & ~own & ~torch.stack(list(found.values())).any(0)
        found = {key: it | unexplained for key, it in found.items()}
        # A NaN that is made of infinities arises here, and they matter too.
        if call.has_infinity():
            own |= result.isnan() & call.again(index, keep="infinities").isnan()
        if call.is_pointwise() and not call.has_infinity():
            own &= ~call.inherited(result.shape)
            found = {
                key: it | (bad & call.inherited(result.shape, key)) for key, it in found.items()
            }
        if own.any():
            self._record(place, result, own, call.operands())
            found[place] = own | found.get(place, False)
        return found

    def _record(self, place: Place, result: Tensor, bad: Tensor, operands: list[Any]) -> None:
        is_repeat = place.phase == "forward" and internals.current_node() is not None
        if not self.is_recording or (is_repeat and place in self.places):
            return
        nans = bad & result.isnan()
        first = int((nans if nans.any() else bad).flatten().byte().argmax())
        old = self.places.get(place)
        if old is None or (nans.any() and not cmath.isnan(old.value)):  # A NaN says more.
            given = tuple(_element(it, result.shape, first) for it in operands)
            self.places[place] = Example(_element(result, result.shape, first), given)
        self.places[place].count = (old.count if old else 0) + int(bad.sum())

    def _write(self, tensor: Tensor, found: Masks) -> None:
        storage = tensor.untyped_storage()
        if not found and storage not in self._masks:
            return
        masks = self._masks.setdefault(storage, {})
        for place in found.keys() - masks.keys():
            masks[place] = tensor.new_zeros(storage.nbytes() // UNIT, dtype=torch.bool)
        for place, it in masks.items():
            view = view_of(it, tensor)
            new = found[place][..., None] if place in found else view.new_zeros(())
            # A broadcast tensor has several elements at one address.
            once = tuple(slice(1 if step == 0 else None) for step in view.stride())
            view[once] = new.expand(view.shape)[once]


class _Call:
    """An op and its operands as they were, to run it again with some of them made finite."""

    def __init__(
        self, op: Op, args: Any, kwargs: Any, before: dict[int, Tensor], masks: dict[int, Masks]
    ) -> None:
        self._op, self._args, self._kwargs = op, args, kwargs
        self._before, self._masks = before, masks
        self._results: dict[object, list[Tensor]] = {}
        self._tensors = tensors_in([*args, *kwargs.values()])

    def sources(self) -> list[Place]:
        return list(dict.fromkeys(place for it in self._masks.values() for place in it))

    def operands(self) -> list[Any]:
        is_pointwise = self.is_pointwise() or not self._tensors
        return [
            internals.stored_values(self._before.get(id(it), it)) if isinstance(it, Tensor) else it
            for it in internals.leaves(self._args)
            if (host.is_inexact(it) and it.numel())
            or isinstance(it, float | complex)
            or (is_pointwise and self._tensors and type(it) is int)
        ]

    def is_pointwise(self) -> bool:
        return torch.Tag.pointwise in self._op.tags and all(map(is_dense, self._tensors))

    def has_workspace(self) -> bool:
        """Some kernels keep floats in a tensor of bytes, where no NaN can be made finite."""
        return any(it in ("workspace", "reserve") for it, _ in internals.parameters(self._op))

    def has_infinity(self) -> bool:
        values = (self._before.get(id(it), it) for it in self._tensors if self._masks[id(it)])
        return any(internals.stored_values(it).isinf().any() for it in values)

    def inherited(self, shape: torch.Size, place: Place | None = None) -> Tensor | bool:
        each = (it for masks in self._masks.values() for it in masks.items())
        return host.either(it.expand(shape) for key, it in each if place in (None, key))

    def again(self, index: int, keep: Place | Literal["infinities"] | None) -> Tensor:
        def operand(tensor: Tensor) -> Tensor:
            found = self._before.get(id(tensor), tensor).clone()
            if masks := self._masks[id(tensor)]:
                values = internals.stored_values(found)
                kept = values.isinf() if keep == "infinities" else masks.get(keep)  # type: ignore[arg-type]
                bad = ~values.isfinite()
                values.masked_fill_(bad if kept is None else bad & ~kept, _HARMLESS)
            return found

        if keep not in self._results:
            args, kwargs = internals.map_tensors(operand, (self._args, self._kwargs))
            with torch.random.fork_rng([]):
                results = self._op(*args, **kwargs)
            self._results[keep] = tensors_in([results]) or _written(self._op, args, kwargs)
        return internals.stored_values(self._results[keep][index])


def _is_tracked(tensor: Tensor) -> bool:
    is_float = host.is_inexact(tensor) and tensor.itemsize >= UNIT
    return is_float and host.has_values(tensor) and tensor.numel() > 0


def _written(op: Op, args: Any, kwargs: Any) -> list[Tensor]:
    """Batch normalisation does not declare that it writes to its statistics."""
    parameters = internals.parameters(op)
    given = dict(zip((it for it, _ in parameters), args, strict=False)) | kwargs
    names = [it for it, is_written in parameters if is_written or it.startswith("running_")]
    found = tensors_in(map(given.get, names))
    return [it for it in found if is_dense(it) and host.has_values(it)]


def _element(operand: Any, shape: torch.Size, index: int) -> complex:
    """The one that gives that element of the result, or failing that the most extreme."""
    if isinstance(operand, Tensor):
        try:
            operand = operand.expand(shape)[torch.unravel_index(torch.tensor(index), shape)]
        except RuntimeError:
            operand = operand.flatten()[operand.abs().argmax()]
        operand = operand.item()
    return operand  # type: ignore[no-any-return]


def _frames() -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename != _ENTRY:
        yield frame
        frame = frame.f_back


def _user_line() -> Location | None:
    """The innermost line outside the installed libraries, or failing that outside PyTorch."""
    found = None
    for frame in _frames():
        file = frame.f_code.co_filename
        if not file.startswith(_FRAMEWORK):
            if not file.startswith(_LIBRARIES):
                return Location(file, frame.f_lineno)
            found = found or Location(file, frame.f_lineno)
    return found
