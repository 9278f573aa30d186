"""`unsafe` stays in a few named files. Clippy makes each block there give its safety argument."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

ALLOWED = {
    "cpu/aliasing.rs": "copies a buffer to the output",
    "cpu/call.rs": "splits raw operands between threads",
    "cpu/cast.rs": "converts tiles through raw pointers",
    "cpu/fingerprint.rs": "reads an array's bytes on several threads",
    "cpu/float_env.rs": "reads and writes the floating-point control registers",
    "cpu/gather.rs": "gathers and scatters strided elements",
    "cpu/kernel.rs": "loads and stores vectors through raw pointers, which may alias",
    "cpu/mixed.rs": "loads vectors of other dtypes through raw pointers",
    "cpu/pages.rs": "system calls about pages",
    "cpu/placement.rs": "system calls about which core a worker runs on",
    "cpu/pool.rs": "lends a task to the workers, and forgets the pool after a fork",
    "cpu/reuse.rs": "allocates and keeps the blocks of large results",
    "cpu/serial.rs": "runs a kernel on one element after another",
    "cpu/stage/accumulator.rs": "reads a tile as terms, and writes the results",
    "cpu/stage/binding.rs": "shares a stage's arrays between threads",
    "cpu/stage/flat.rs": "runs a lone routine straight over a stage's arrays",
    "cpu/stage/job.rs": "shares a stage's outputs between threads",
    "cpu/stage/joint.rs": "reads a tile for several sums at once",
    "cpu/stage/machine.rs": "loads and stores the chunks of a chain",
    "cpu/stage/routine.rs": "runs a step on tiles",
    "cpu/stage/run.rs": "passes on the conditions of a call",
    "cpu/stage/worker.rs": "runs a program on each tile of a block",
    "cpu/streaming.rs": "non-temporal stores, and prefetches",
    "cpu/tiles.rs": "feeds a kernel from buffers on the stack",
    "cpu/transpose.rs": "packs an operand whose order is not the output's",
    "cpu/walk.rs": "gathers tiles from strided inputs",
    "cpu/whole_call.rs": "gathers, casts and computes the patches of a call",
    "gpu/pipeline.rs": "compiles our own shaders without run-time checks",
    "gpu/process.rs": "skips the driver's exit handlers in a forked child",
    "ops/moments.rs": "the loop of those sums for a mean or a variance",
    "python/allocation.rs": "NumPy's memory handler, and new arrays",
    "python/arguments.rs": "reads arrays and scalars through the C API",
    "python/arrays.rs": "reads a NumPy array's class and memory",
    "python/borrowed_loop.rs": "calls the inner loops of other ufuncs",
    "python/containers.rs": "reads the arguments of a vectorcall",
    "python/entry_points.rs": "the loops that NumPy calls",
    "python/exit.rs": "calls Python as a function that may unwind",
    "python/gpu.rs": "registers an exit handler",
    "python/methods.rs": "the methods of our ufuncs",
    "python/numpys_way.rs": "surrounds a call of NumPy's through the C API",
    "python/plan.rs": "allocates what a stage writes",
    "python/recorder/class.rs": "the slots and methods of traced values",
    "python/recorder/gil_cell.rs": "relies on the GIL",
    "python/recorder/plain_call.rs": "reads a reference count",
    "python/recorder/shortcuts.rs": "reads scalars through the C API",
    "python/recorder/traced.rs": "makes and frees traced values",
    "python/recorder/types.rs": "looks for a dtype's metadata",
    "python/short_way/flat.rs": "hands the memory of arrays of one shape to a kernel",
    "python/short_way/mod.rs": "the vectorcall of our ufuncs",
    "python/short_way/on_axes.rs": "hands the memory of any arrays to a whole call",
    "python/stage.rs": "hands the memory of NumPy arrays to a stage",
    "python/ufunc.rs": "makes the ufuncs through NumPy's C API",
    "python/numpy_api.rs": "the calls of that API that the numpy crate lacks",
}


def test_only_the_named_files_use_unsafe():
    found = {
        path.relative_to(ROOT / "src").as_posix()
        for path in ROOT.glob("src/**/*.rs")
        if re.search(r"^[^/\n]*\bunsafe", path.read_text("utf-8"), re.MULTILINE)
    }
    assert found == ALLOWED.keys()


def test_the_lints_that_enforce_this_are_on():
    lints = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["lints"]
    assert lints["rust"]["unsafe_code"] == lints["clippy"]["undocumented_unsafe_blocks"] == "deny"
