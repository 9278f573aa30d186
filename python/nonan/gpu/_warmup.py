"""Decides when a formula is worth its own shaders. Nothing here needs a device.

Compiling takes time for every step of a fused shader, but only for every distinct op if the steps
run one at a time. So a long formula runs that way, until it has lost about the time that compiling
it takes. Its bits are the same either way.
"""

from functools import lru_cache

from nonan._ir.program import Program
from nonan.gpu._cost import step_size
from nonan.gpu._segments import Grain, live_steps

#: In `inlined_size`: what a shader has beside its steps, and what is always quick to compile.
_FRAME_SIZE = 500
_SHORT_SIZE = 10_000

#: A real weighted mean ends most losses, and in float64 would take some 80 dispatches step by step.
#: So a formula that has one may be longer by this much.
_ALLOWANCE_FOR_A_MEAN = 30_000

#: The elements that pass through memory in the time that a step takes to compile, and to queue.
ELEMENTS_TO_FUSE = 1 << 30
_ELEMENTS_A_CALL = 1 << 21


class Warmup:
    def __init__(self, programs: frozenset[Program], has_mean: bool) -> None:
        fused = _FRAME_SIZE * len(programs)
        sizes = {}
        for program in programs:
            for step in live_steps(program):
                kind = step.op, step.dtype, *(program.steps[arg].dtype for arg in step.args)
                if kind not in sizes:
                    sizes[kind] = step_size(step, program.steps)
                fused += sizes[kind]
        stepwise = sum(sizes.values()) + _FRAME_SIZE * len(sizes)
        self._is_long = fused > 2 * stepwise + _SHORT_SIZE + has_mean * _ALLOWANCE_FOR_A_MEAN
        self._elements = 0

    def next_grain(self, elements: int) -> Grain:
        """How to run the next call, whose largest stage has so many elements."""
        if not self._is_long:
            return Grain.FUSED
        self._elements += max(elements, _ELEMENTS_A_CALL)
        return Grain.STEPS if self._elements < ELEMENTS_TO_FUSE else Grain.SUMS_APART


#: One for all the shapes that a formula is given, since they share their shaders.
warmup_of = lru_cache(maxsize=256)(Warmup)
