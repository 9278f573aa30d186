"""Runs the waves of a dispatch: those of a workgroup in turn, from one barrier to the next."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from tools.shaders.jobs import Dispatch
from tools.shaders.radeon import memory, scalar, vector
from tools.shaders.radeon.listing import Listing
from tools.shaders.radeon.wave import LANES, Wave

_HINTS = ("s_waitcnt", "s_clause", "s_nop", "s_inst_prefetch", "buffer_gl0_inv")

_WORKGROUP_BYTES = 16 << 10

_BRANCHES: dict[str, Callable[[Wave], bool]] = {
    "s_branch": lambda wave: True,
    "s_cbranch_execz": lambda wave: wave.scalar("exec") == 0,
    "s_cbranch_execnz": lambda wave: wave.scalar("exec") != 0,
    "s_cbranch_vccz": lambda wave: wave.scalar("vcc") == 0,
    "s_cbranch_vccnz": lambda wave: wave.scalar("vcc") != 0,
    "s_cbranch_scc0": lambda wave: wave.scalar("src_scc") == 0,
    "s_cbranch_scc1": lambda wave: wave.scalar("src_scc") != 0,
}


def run(listing: Listing, dispatch: Dispatch, buffers: list[bytes]) -> Counter[str]:
    """Updates `buffers`, and returns how often each instruction was issued."""
    pieces = [listing.image.tobytes(), dispatch.parameters.ljust(16 << 10, b"\0"), *buffers]
    _, parameters, *starts, table = np.cumsum([0, *map(len, pieces)]).tolist()
    bindings = [memory.descriptor(parameters, len(pieces[1]))]
    bindings += [memory.descriptor(starts[at] + skip, size) for at, skip, size in dispatch.windows]
    words = np.concatenate([np.frombuffer(b"".join(pieces), np.uint32), np.ravel(bindings)])
    words = words.astype(np.uint32)

    (threads,) = map(int, re.findall(r"@workgroup_size\((\d+)\)", dispatch.source))
    issued: Counter[str] = Counter()
    for workgroup in range(dispatch.workgroups):
        shared, waves = np.full(_WORKGROUP_BYTES // 4, 0xA5A5A5A5, np.uint32), []
        for first in range(0, threads, LANES):
            wave = Wave(words, shared)
            # RADV's arguments: the descriptors, the grid's three sides, and the place in it.
            wave.scalars[2:7] = table, dispatch.workgroups, 1, 1, workgroup
            wave.vectors[0] = range(first, first + LANES)
            waves.append(_run_wave(listing, wave, issued))
        with np.errstate(all="ignore"):
            for _ in itertools.zip_longest(*waves):
                pass
    for at, start in enumerate(starts):
        buffers[at] = words.view(np.uint8)[start : start + len(buffers[at])].tobytes()
    return issued


def _run_wave(listing: Listing, wave: Wave, issued: Counter[str]) -> Iterator[None]:
    """Yields at each barrier."""
    at = 0
    while True:
        instruction = listing.instructions[at]
        name = instruction.name
        issued[name] += 1
        at += 1
        if name.startswith(_HINTS):
            continue
        if name.startswith("v_"):
            vector.execute(wave, instruction)
        elif name in _BRANCHES:
            at = listing.labels[instruction.operands[0]] if _BRANCHES[name](wave) else at
        elif name.startswith("buffer_"):
            memory.access_buffer(wave, instruction)
        elif name.startswith(("s_load_dword", "s_buffer_load_dword")):
            memory.load_scalars(wave, instruction)
        elif name.startswith("ds_"):
            memory.access_shared(wave, instruction)
        elif name == "s_barrier":
            yield
        elif name == "s_endpgm":
            return
        else:
            scalar.execute(wave, instruction)
