"""What `diagnose` returns, for PyTorch and JAX alike."""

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
class Finding:
    """A place where a NaN or an infinity arises, and reaches the result or a gradient."""

    #: The op, or for an argument its name. In the backward pass it is the op being differentiated.
    op: str
    location: Location | None
    phase: Literal["argument", "forward", "backward"]
    #: How many elements are not finite, and the value of one of them.
    count: int
    value: complex
    #: The operands of that element. There are none for an argument.
    operands: tuple[complex, ...]
    reaches_result: bool
    reaches_gradient: bool
    #: Whether it reaches neither of them under `protect`.
    cured: bool
    #: Whether an infinity of this op is not masked, but turned into a finite part of the result, as
    #: in `exp(log(0))`. The zero that wins over it need not give the true derivative.
    absorbed: bool = False

    def __str__(self) -> str:
        value = _number(self.value)
        if self.phase == "argument":
            lines = [f"{value} in the argument {self.op}"]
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
        if self.cured and self.absorbed:
            verdict = (
                "protect makes that finite, but perhaps not true,\n   "
                "since the result depends on an infinity that arises here"
            )
        lines += [elements, f"It reaches {' and '.join(reached)}; {verdict}."]
        return "\n   ".join(filter(str.strip, lines))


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
            parts.append(f"In {places} one arises and is masked away without harm.")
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
