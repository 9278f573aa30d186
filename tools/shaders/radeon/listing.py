"""Reads the statistics and assembly that `compiler/src/bin/radeon.rs` writes."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ENCODING = re.compile(r"_(e32|e64|sdwa)$")


class Instruction(NamedTuple):
    name: str
    operands: list[str]
    #: Such as `offset:4`. A flag such as `clamp` has an empty value.
    modifiers: dict[str, str]
    next_address: int


class Listing(NamedTuple):
    statistics: dict[str, int]
    instructions: list[Instruction]
    #: The place in `instructions` of each label.
    labels: dict[str, int]
    #: The words from address 0: zeros in place of the code, and then the shader's constants.
    image: NDArray[np.uint32]


def parse(text: str) -> Listing:
    statistics = {name: int(value) for name, value in re.findall(r"(?m)^; (.+): (\d+)$", text)}
    code, _, data = text.partition("/* constant data */")
    instructions: list[Instruction] = []
    labels = {}
    words = 0
    for line in code.splitlines():
        if line.startswith("BB"):
            labels[line.removesuffix(":")] = len(instructions)
        elif repeats := re.fullmatch(r"\t\(then repeated (\d+) times\)", line):
            words += int(repeats[1])
            instructions += instructions[-1:] * int(repeats[1])
        elif line.startswith("\t"):
            assembly, _, encoding = line.partition(";")
            words += len(encoding.split())
            instructions.append(_instruction(assembly, 4 * words))
    # The compiler pads the code with three cache lines, and up to a whole one.
    padded = words + 48 + -words % 16
    constants = [int(word, 16) for word in re.findall(r"\b[0-9a-f]{8}\b", data)]
    return Listing(statistics, instructions, labels, np.array([0] * padded + constants, np.uint32))


def _instruction(assembly: str, next_address: int) -> Instruction:
    name, *rest = assembly.replace(", ", ",").split()
    operands = rest[0].split(",") if rest else []
    modifiers = dict(modifier.partition(":")[::2] for modifier in rest[1:])
    return Instruction(_ENCODING.sub("", name), operands, modifiers, next_address)
