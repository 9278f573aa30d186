"""WGSL that moves items of 1, 2, 4, 8 or 16 bytes in and out of buffers and wider values."""

from typing import NamedTuple


def bit_width(size: int) -> int:
    """The width of the integer type that holds an item."""
    return 8 * max(size, 4)


def low_item(value: str, value_size: int, size: int) -> str:
    """The first item of `size` bytes in a value of `value_size` bytes."""
    if bit_width(size) < bit_width(value_size):
        value = f"{value}.{'xy' if size == 8 else 'x'}"
    return value if size >= 4 else f"({value} & {_mask(size)})"


def zero_extended(value: str, size: int, to_size: int) -> str:
    missing_words = (bit_width(to_size) - bit_width(size)) // 32
    return f"U{bit_width(to_size)}({value}{', 0u' * missing_words})"


def _mask(size: int) -> str:
    return f"{(1 << 8 * size) - 1:#x}u"


class Binding(NamedTuple):
    """A storage buffer, seen as items of `size` bytes.

    Threads that write items smaller than a word share words, so they do it atomically.
    """

    number: int
    size: int
    writable: bool

    @property
    def name(self) -> str:
        return f"buffer{self.number}"

    def declaration(self) -> str:
        item = "atomic<u32>" if self.writable and self.size < 4 else f"U{bit_width(self.size)}"
        space = f"storage, {'read_write' if self.writable else 'read'}"
        return f"@group(0) @binding({self.number + 1}) var<{space}> {self.name}: array<{item}>;"

    def load(self, index: str) -> str:
        if self.size >= 4:
            return f"{self.name}[{index}]"
        word, shift = self._locate(index)
        loaded = f"atomicLoad(&{word})" if self.writable else word
        return f"(({loaded} >> {shift}) & {_mask(self.size)})"

    def store(self, index: str, value: str) -> str:
        if self.size >= 4:
            return f"{self.name}[{index}] = {value};"
        word, shift = self._locate(index)
        return f"atomicXor(&{word}, ({self.load(index)} ^ {value}) << {shift});"

    def _locate(self, index: str) -> tuple[str, str]:
        per_word = 4 // self.size
        return f"{self.name}[{index} / {per_word}u]", f"({index} % {per_word}u * {8 * self.size}u)"
