"""The instructions that move words to and from memory. Addresses have 32 bits here."""

import numpy as np

from tools.shaders.radeon.listing import Instruction
from tools.shaders.radeon.wave import WORD, Wave, registers


def descriptor(address: int, size: int) -> list[int]:
    """The words by which a shader knows a buffer."""
    return [address, 0, size, 0]


def _described(wave: Wave, operand: str) -> tuple[int, int]:
    words = wave.scalar(operand)
    return words & WORD, words >> 64 & WORD


def load_scalars(wave: Wave, instruction: Instruction) -> None:
    target, base, offset = instruction.operands
    address, size = _described(wave, base)
    start = wave.scalar(offset) + int(instruction.modifiers.get("offset", "0"), 0)
    for at, place in enumerate(registers(target)[1]):
        outside = "buffer" in instruction.name and start + 4 * at >= size
        wave.scalars[place] = 0 if outside else int(wave.memory[(address + start) // 4 + at])


def access_buffer(wave: Wave, instruction: Instruction) -> None:
    """Outside the buffer, loads give zeros and stores do nothing."""
    data, by_lane, base, offset = instruction.operands
    address, size = _described(wave, base)
    start = wave.lanes("0" if by_lane == "off" else by_lane) + wave.scalar(offset)
    start += int(instruction.modifiers.get("offset", "0"), 0)
    active = wave.flags("exec")
    for at, place in enumerate(registers(data)[1]):
        inside = active & (start + 4 * at < size)
        words, register = (address + start[inside]) // 4 + at, wave.vectors[place]
        if instruction.name.startswith("buffer_load_dword"):
            register[active] = 0
            register[inside] = wave.memory[words]
        elif instruction.name.startswith("buffer_store_dword"):
            wave.memory[words] = register[inside]
        elif instruction.name == "buffer_atomic_xor":
            np.bitwise_xor.at(wave.memory, words, register[inside])
        else:
            raise NotImplementedError(instruction.name)


def access_shared(wave: Wave, instruction: Instruction) -> None:
    """The reads and writes of workgroup memory that have one address."""
    is_read = instruction.name.startswith("ds_read_b")
    if not (is_read or instruction.name.startswith("ds_write_b")):
        raise NotImplementedError(instruction.name)
    data, address = instruction.operands[:: 1 if is_read else -1]
    active = wave.flags("exec")
    start = wave.lanes(address)[active] + int(instruction.modifiers.get("offset", "0"), 0)
    for at, place in enumerate(registers(data)[1]):
        if is_read:
            wave.vectors[place][active] = wave.shared[start // 4 + at]
        else:
            wave.shared[start // 4 + at] = wave.vectors[place][active]
