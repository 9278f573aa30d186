"""What `diagnose` returns, for PyTorch and JAX alike."""

import cmath
import linecache
import os
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Location:
    """A line of the user's own code."""

    file: str
    line: int

    def __str__(self) -> str:
        inside = self.file.removeprefix(os.getcwd() + os.sep)
        return f"{inside}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@dataclass(frozen=True)
class Place:
    #: The op, or for an argument its name. In the backward pass it is the op being differentiated.
    op: str
    location: Location | None
    phase: Literal["argument", "forward", "backward"]


@dataclass(frozen=True)
class Finding(Place):
    """A place where a NaN or an infinity arises, and reaches the result or a gradient."""

    #: How many elements are not finite, and the value of one of them.
    count: int
    value: complex
    #: The operands of that element. There are none for an argument.
    operands: tuple[complex, ...]
    reaches_result: bool
    reaches_gradient: bool
    #: Whether it reaches neither of them under `protect`.
    cured: bool

    def __str__(self) -> str:
        value = _number(self.value)
        if self.phase == "argument":
            lines = [f"{value} in the input {self.op}"]
        else:
            lines = [f"{value} from {self.op}, in the {self.phase} pass"]
        if self.location:
            lines += [f"at {self.location}", f"    {self.location.code}"]
        elements = _counted(self.count, "element")
        if self.operands:
            given = ", ".join(map(_number, self.operands))
            which = "from" if self.count == 1 else "one of them from"
            elements += f", {which} the operand{'s' * (len(self.operands) > 1)} {given}"
        reached = ["the result"] * self.reaches_result + ["a gradient"] * self.reaches_gradient
        verdict = "protect cures it" if self.cured else "protect does not cure it"
        lines += [elements, f"It reaches {' and '.join(reached)}; {verdict}."]
        if not self.cured and not self.reaches_result and self._is_at_an_edge:
            lines.append("If the element should not count, mask it with `where` after this op.")
        return "\n   ".join(filter(str.strip, lines))

    @property
    def _is_at_an_edge(self) -> bool:
        """Whether it is made from finite numbers, as at a pole or at the zero of a root."""
        return bool(self.operands) and all(map(cmath.isfinite, self.operands))


@dataclass(frozen=True)
class OpaqueOp:
    """An op that `protect` cannot see inside, so that its gradient is the framework's own."""

    op: str
    location: Location | None

    def __str__(self) -> str:
        return f"{self.op} at {self.location}" if self.location else self.op


@dataclass(frozen=True, repr=False)
class Report:
    """Which NaNs and infinities matter. It is false if none does."""

    findings: tuple[Finding, ...] = ()
    #: The number of places where one arises, and is masked away without harm.
    harmless: int = 0
    opaque: tuple[OpaqueOp, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.findings)

    def __str__(self) -> str:
        if self.findings:
            places = _counted(len(self.findings), "place")
            parts = [f"A NaN or an infinity that matters arises in {places}."]
        else:
            parts = ["No NaN or infinity reaches the result or a gradient."]
        parts += [f"{number}. {it}" for number, it in enumerate(self.findings, 1)]
        if self.harmless:
            places = _counted(self.harmless, "other place" if self.findings else "place")
            # Beside a result that is not finite, nobody would believe in "without harm".
            is_spoiled = any(it.reaches_result for it in self.findings)
            fate = (
                "reaches neither the result nor a gradient"
                if is_spoiled
                else "is masked away without harm"
            )
            parts.append(f"In {places} one arises and {fate}.")
        if self.opaque:
            heading = "protect cannot see inside these ops, and leaves their gradients as they are:"
            parts.append("\n   ".join([heading, *map(str, self.opaque)]))
        return "\n\n".join(parts)

    # A prompt or a notebook shows the `repr`.
    __repr__ = __str__


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _number(value: complex) -> str:
    return f"{value:.6g}".replace("nan", "NaN")
