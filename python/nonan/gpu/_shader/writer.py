"""Whole shaders: a program, with the indexing, loads and stores around it.

A shader's uniform block holds 16 bytes for each scalar, and then the words of a `Geometry`.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from nonan._ir.ops import INPUT, SCALAR, Op
from nonan._ir.program import Program
from nonan.gpu._shader import library
from nonan.gpu._shader.features import Features
from nonan.gpu._shader.memory import Binding, bit_width, low_item, zero_extended
from nonan.gpu._shader.steps import expression, type_name

WORKGROUP_SIZE = 128

#: What a thread loads at once from a packed array of the widest dtype, and a scalar's slot.
VECTOR_BYTES = 16


#: The most that one shader may have: their totals then fit in any device's 16 KiB a workgroup.
MAX_REDUCTIONS = 8

#: How many of a team's totals become one between two barriers.
_FAN_IN = 4


def total_size(program: Program, output: int) -> int:
    """The bytes of a saved partial total of an output, whose dtype is real."""
    step, reduction, _ = program.outputs[output]
    dtype = program.steps[step].dtype
    if _fold_of(reduction) != "sum":
        return max(dtype.itemsize, 4)
    return 16 if dtype.kind == "f" and dtype.itemsize == 8 else 8


def _fold_of(op: Op | None) -> str:
    assert op and op.reduction
    return op.reduction.fold


class Shader(NamedTuple):
    """All that a shader's text depends on.

    Its arrays are the program's outputs, then its inputs; the per-array fields are in that order.
    """

    program: Program
    #: The bytes of an element in memory.
    sizes: tuple[int, ...]
    #: Each array's binding. An input that is overwritten in place shares the output's.
    bindings: tuple[int, ...]
    #: Whether each array is dense and aligned, so that a thread moves all its lanes at once.
    packed: tuple[bool, ...]
    #: The consecutive elements that one thread computes, if nothing is summed.
    lanes: int
    kept_rank: int
    #: Zero if nothing is summed.
    summed_rank: int
    #: Whether the inputs, and the reduced outputs, are partial sums.
    reads_totals: bool
    writes_totals: bool
    #: Whether threads merge their totals in workgroup memory.
    has_teams: bool
    features: Features

    def writable(self) -> list[bool]:
        return [number < len(self.program.outputs) for number in range(max(self.bindings) + 1)]


class Geometry(NamedTuple):
    """Where one dispatch finds its elements. Positions count items of a binding."""

    #: The number of terms in each whole sum, over all dispatches and launches.
    whole_count: int
    kept_count: int
    summed_count: int
    #: The teams that share one sum, each of which writes one total, and the threads in a team: a
    #: power of two. The threads of a sum take its terms in turn.
    parts: int
    team: int
    #: Whether neighbouring threads take parts of one sum, rather than one part of several.
    parts_adjacent: bool
    #: The distance between the partial sums of one sum.
    part_stride: int
    #: The kept axes, then the summed ones.
    shape: tuple[int, ...]
    #: For each array, its offset and then its strides.
    places: tuple[tuple[int, ...], ...]

    def to_bytes(self) -> bytes:
        words = [*self[1:-2], *self.shape, *(word for place in self.places for word in place)]
        wrapped = struct.pack(f"<{len(words)}I", *(word & 0xFFFFFFFF for word in words))
        return self.whole_count.to_bytes(VECTOR_BYTES, "little") + wrapped


def source(shader: Shader) -> str:
    """The complete WGSL of `shader`."""
    return library.link("\n".join(_Writer(shader).lines()), shader.features)


def _unravelled(flat: str, axes: range, name: str = "index") -> Iterator[str]:
    """Declares the coordinates of a flat index, each called `name` and its axis's number."""
    yield f"var {name}{axes[-1]} = {flat};"
    for axis in reversed(axes[1:]):
        yield f"var {name}{axis - 1} = {name}{axis} / p.length{axis};"
        yield f"{name}{axis} -= {name}{axis - 1} * p.length{axis};"


def _moves(array: int, axes: range) -> str:
    return "".join(f" + index{axis} * p.stride{array}_{axis}" for axis in axes)


class _Writer:
    def __init__(self, shader: Shader) -> None:
        self.shader = shader
        self.steps, self.outputs = shader.program
        self.rank = shader.kept_rank + shader.summed_rank
        self.kept_axes = range(shader.kept_rank)
        self.summed_axes = range(shader.kept_rank, self.rank)
        self.bindings = [
            Binding(number, size * (shader.lanes if packed else 1), number < len(self.outputs))
            for number, size, packed in zip(
                shader.bindings, shader.sizes, shader.packed, strict=True
            )
        ]
        #: For each reduced output, the first that has the same terms and fold, and so its total.
        self.total_of: dict[int, int] = {}
        firsts: dict[tuple[int, str], int] = {}
        for array, (step, reduction, _) in enumerate(self.outputs):
            if reduction:
                self.total_of[array] = firsts.setdefault((step, _fold_of(reduction)), array)
        #: By total, the suffix of its `identity`, `term`, `merge`, `save` and `restore`.
        self.folds = {
            array: f"{fold}_{type_name(self.steps[step].dtype)}"
            for (step, fold), array in firsts.items()
        }
        positions = shader.program.positions(INPUT)
        self.array_of_input = {at: len(self.outputs) + i for i, at in enumerate(positions)}

    def lines(self) -> Iterator[str]:
        yield "struct Parameters {"
        yield from (f"scalar{at}: U128," for at in self.shader.program.positions(SCALAR))
        yield "whole_count: U64, zero: u32, padding: u32,"
        yield from (f"{field}: u32," for field in Geometry._fields[1:-2])
        yield from (f"length{axis}: u32," for axis in range(self.rank))
        for array in range(len(self.bindings)):
            yield f"offset{array}: u32,"
            yield from (f"stride{array}_{axis}: u32," for axis in range(self.rank))
        yield "}"
        yield "@group(0) @binding(0) var<uniform> p: Parameters;"
        yield from (binding.declaration() for binding in dict.fromkeys(self.bindings))
        for array in self.folds if self.shader.has_teams else ():
            width = bit_width(total_size(self.shader.program, array))
            yield f"var<workgroup> totals{array}: array<U{width}, {WORKGROUP_SIZE}>;"
        yield f"@compute @workgroup_size({WORKGROUP_SIZE})"
        yield "fn main(@builtin(global_invocation_id) id: vec3<u32>,"
        yield "@builtin(num_workgroups) grid: vec3<u32>) {"
        yield f"let thread = id.y * grid.x * {WORKGROUP_SIZE}u + id.x;"
        yield from self.summing_body() if self.shader.summed_rank else self.mapping_body()
        yield "}"

    def mapping_body(self) -> Iterator[str]:
        """Packed lanes pass through shift registers, since indexing them would spill to memory."""
        lanes = self.shader.lanes
        packed = [array for array, is_packed in enumerate(self.shader.packed) if is_packed]
        yield f"if thread * {lanes}u >= p.kept_count {{ return; }}"
        for array in packed:
            binding = self.bindings[array]
            empty = f"U{bit_width(binding.size)}()"
            initial = empty if array < len(self.outputs) else binding.load(f"at{array}")
            yield f"let at{array} = p.offset{array} + thread;"
            yield f"var lanes{array} = {initial};"
        yield f"for (var lane = 0u; lane < {lanes}u; lane++) {{"
        yield f"let element = thread * {lanes}u + lane;"
        yield from _unravelled("min(element, p.kept_count - 1u)", self.kept_axes)
        yield from self.rows()
        yield from self.values()
        for array in packed if lanes > 1 else ():
            shift = f"shr_{bit_width(self.bindings[array].size)}"
            yield f"lanes{array} = {shift}(lanes{array}, {8 * self.shader.sizes[array]}u);"
        for array, output in enumerate(self.outputs):
            binding, size = self.bindings[array], self.shader.sizes[array]
            if array in packed:
                value = zero_extended(f"v{output.step}", size, binding.size)
                top = 8 * (binding.size - size)
                yield f"lanes{array} |= shl_{bit_width(binding.size)}({value}, {top}u);"
            else:
                yield f"if element < p.kept_count {{ {self.store(array, f'v{output.step}')} }}"
        yield "}"
        for array in packed:
            if array < len(self.outputs):
                yield self.bindings[array].store(f"at{array}", f"lanes{array}")

    def summing_body(self) -> Iterator[str]:
        shader = self.shader
        yield "let adjacent = p.parts_adjacent != 0u;"
        yield from self.place_in_team() if shader.has_teams else self.place_alone()
        yield "let inner = select(p.kept_count, p.parts, adjacent);"
        yield "let outer = team / inner;"
        yield "let part = select(outer, team - outer * inner, adjacent);"
        yield from _unravelled("select(team - outer * inner, outer, adjacent)", self.kept_axes)
        yield from self.rows()
        yield "let first = part * members + member;"
        yield "let sharers = p.parts * members;"
        yield from (f"var total{array} = identity_{fold}();" for array, fold in self.folds.items())
        yield from _unravelled("first", self.summed_axes)
        yield from _unravelled("sharers", self.summed_axes, "leap")
        yield "for (var term = first; term < terms; term += sharers) {"
        yield from self.values()
        for array, output in enumerate(self.outputs):
            if fold := self.folds.get(array):
                term = f"{'restore' if shader.reads_totals else 'term'}_{fold}(v{output.step})"
                yield f"total{array} = merge_{fold}(total{array}, {term});"
            elif not output.reduction:
                yield self.store(array, f"v{output.step}")
        yield from self.leap()
        yield "}"
        if shader.has_teams:
            yield from self.merge_in_team()
        for array, total in self.total_of.items():
            step, reduction, _ = self.outputs[array]
            if shader.writes_totals:
                result = f"save_{self.folds[total]}(total{total})"
            else:
                finish = f"finish_{reduction}_{type_name(self.steps[step].dtype)}"
                result = f"{finish}(total{total}, p.whole_count)"
            yield f"let at{array} = row{array} + part * p.part_stride;"
            yield self.bindings[array].store(f"at{array}", result)

    def place_alone(self) -> Iterator[str]:
        yield "if thread >= p.kept_count * p.parts { return; }"
        yield "let team = thread; let members = 1u; let member = 0u;"
        yield "let terms = p.summed_count;"

    def place_in_team(self) -> Iterator[str]:
        """A team's members are neighbours, or else the teams of a workgroup are interleaved."""
        yield "let members = p.team;"
        yield f"let seat = thread % {WORKGROUP_SIZE}u;"
        yield f"let spacing = select({WORKGROUP_SIZE}u / members, 1u, adjacent);"
        yield "let member = seat / spacing % members;"
        yield f"let interleaved = thread / {WORKGROUP_SIZE}u * spacing + seat % spacing;"
        yield "let team = select(interleaved, thread / members, adjacent);"
        # A spare thread may not return before the barriers.
        yield "let is_spare = team >= p.kept_count * p.parts;"
        yield "let terms = select(p.summed_count, 0u, is_spare);"

    def merge_in_team(self) -> Iterator[str]:
        """A tree of a fixed shape, after which only the first member goes on.

        One barrier a level is enough: no thread reads the place of another that goes on.
        """
        folds = self.folds.items()
        yield f"for (var left = members; left > 1u; left = max(left / {_FAN_IN}u, 1u)) {{"
        yield f"let kept = max(left / {_FAN_IN}u, 1u);"
        yield "if member < left {"
        yield from (f"totals{array}[seat] = save_{fold}(total{array});" for array, fold in folds)
        yield "}"
        yield "workgroupBarrier();"
        yield from (f"total{array} = identity_{fold}();" for array, fold in folds)
        yield "for (var other = select(left, 0u, member < kept); other < left; other += kept) {"
        for array, fold in folds:
            term = f"restore_{fold}(totals{array}[seat + other * spacing])"
            yield f"total{array} = merge_{fold}(total{array}, {term});"
        yield "}"
        yield "}"
        yield "if is_spare | (member != 0u) { return; }"

    def leap(self) -> Iterator[str]:
        """Moves to the thread's next term as an odometer does, with no division."""
        for axis in reversed(self.summed_axes):
            yield f"index{axis} += leap{axis};"
            if axis > self.summed_axes[0]:
                yield f"index{axis - 1} += u32(index{axis} >= p.length{axis});"
                yield f"index{axis} = min(index{axis}, index{axis} - p.length{axis});"

    def rows(self) -> Iterator[str]:
        """Each array's position over the kept axes. Drivers do not lift it out of a loop."""
        for array, is_packed in enumerate(self.shader.packed):
            if not is_packed:
                yield f"let row{array} = p.offset{array}{_moves(array, self.kept_axes)};"

    def position(self, array: int) -> str:
        return f"(row{array}{_moves(array, self.summed_axes)})"

    def store(self, array: int, value: str) -> str:
        return self.bindings[array].store(self.position(array), value)

    def values(self) -> Iterator[str]:
        for at, step in enumerate(self.steps):
            if step.op is SCALAR:
                value = low_item(f"p.scalar{at}", VECTOR_BYTES, step.dtype.itemsize)
            elif step.op is INPUT:
                value = self.load(self.array_of_input[at])
            else:
                value = expression(step, self.steps)
            if step.op in (SCALAR, INPUT) and step.dtype.kind == "b":
                value = f"min({value}, 1u)"  # NumPy takes any other byte for true
            yield f"let v{at} = {value};"

    def load(self, array: int) -> str:
        binding = self.bindings[array]
        if self.shader.packed[array]:
            return low_item(f"lanes{array}", binding.size, self.shader.sizes[array])
        return binding.load(self.position(array))
