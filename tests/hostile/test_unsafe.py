"""`unsafe` stays in a few named files. Clippy makes each block there give its safety argument."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

ALLOWED = {
    "cpu/fingerprint.rs": "reads an array's bytes on several threads",
    "cpu/float_env.rs": "reads and writes the floating-point control registers",
    "cpu/kernel/aliasing.rs": "copies a buffer to the output",
    "cpu/kernel/call.rs": "splits raw operands between threads",
    "cpu/kernel/mixed.rs": "loads vectors of other dtypes through raw pointers",
    "cpu/kernel/serial.rs": "runs a kernel on one element after another",
    "cpu/kernel/tiles.rs": "runs a kernel from buffers on the stack",
    "cpu/kernel/vectors.rs": "loads and stores vectors through raw pointers, which may alias",
    "cpu/kernel/whole_call.rs": "gathers, casts and computes the patches of a call",
    "cpu/memory/cast.rs": "converts tiles through raw pointers",
    "cpu/memory/gather.rs": "gathers and scatters strided elements",
    "cpu/memory/pages.rs": "system calls about pages",
    "cpu/memory/reuse.rs": "allocates and keeps the blocks of large results",
    "cpu/memory/streaming.rs": "non-temporal stores, and prefetches",
    "cpu/memory/transpose.rs": "packs an operand whose order is not the output's",
    "cpu/memory/walk.rs": "gathers tiles from strided inputs",
    "cpu/series/groups.rs": "reads the codes of groups",
    "cpu/series/rows.rs": "moves elements between strided arrays and rows",
    "cpu/stage/accumulator.rs": "reads a tile as terms, and writes the results",
    "cpu/stage/binding.rs": "shares a stage's arrays between threads",
    "cpu/stage/flat.rs": "runs a lone routine straight over a stage's arrays",
    "cpu/stage/job.rs": "shares a stage's outputs between threads",
    "cpu/stage/machine.rs": "loads and stores the chunks of a chain",
    "cpu/stage/routine.rs": "runs a step on tiles",
    "cpu/stage/run.rs": "passes on the conditions of a call",
    "cpu/stage/state/accumulator.rs": "writes the results of a unit's states",
    "cpu/stage/state/kernels.rs": "loads vectors of terms through raw pointers",
    "cpu/stage/state/layout.rs": "deals a tile's elements out to the lanes",
    "cpu/stage/worker.rs": "runs a program on each tile of a block",
    "cpu/threads/placement.rs": "system calls about which core a worker runs on",
    "cpu/threads/pool.rs": "lends a task to the workers, and forgets the pool after a fork",
    "gpu/pipeline.rs": "compiles our own shaders without run-time checks",
    "gpu/process.rs": "skips the driver's exit handlers in a forked child",
    "python/allocation.rs": "NumPy's memory handler, and new arrays",
    "python/arguments.rs": "reads arrays and scalars through the C API",
    "python/arrays.rs": "reads a NumPy array's class and memory",
    "python/exit.rs": "calls Python as a function that may unwind",
    "python/gpu.rs": "registers an exit handler",
    "python/numpy_api.rs": "finds the calls of NumPy's C API that the numpy crate lacks",
    "python/runtime/borrowed_loop.rs": "calls the inner loops of other ufuncs",
    "python/runtime/plan.rs": "allocates what a stage writes",
    "python/runtime/series.rs": "hands the memory of NumPy arrays to groups and windows",
    "python/runtime/stage.rs": "hands the memory of NumPy arrays to a stage",
    "python/runtime/views.rs": "makes views of arrays through the C API",
    "python/trace/class.rs": "the slots and methods of traced values",
    "python/trace/gil_cell.rs": "relies on the GIL",
    "python/trace/plain_call.rs": "reads a reference count",
    "python/trace/referents.rs": "visits what an object holds, as the collector does",
    "python/trace/shortcuts.rs": "reads scalars through the C API",
    "python/trace/traced.rs": "makes and frees traced values",
    "python/trace/types.rs": "looks for a dtype's metadata",
    "python/ufunc/create.rs": "makes the ufuncs through NumPy's C API",
    "python/ufunc/entry_points.rs": "the loops that NumPy calls",
    "python/ufunc/fast_path/flat.rs": "hands the memory of arrays of one shape to a kernel",
    "python/ufunc/fast_path/mod.rs": "the vectorcall of our ufuncs",
    "python/ufunc/fast_path/on_axes.rs": "hands the memory of any arrays to a whole call",
    "python/ufunc/function.rs": "finds the data behind one of our ufuncs",
    "python/ufunc/methods.rs": "the methods of our ufuncs",
    "python/ufunc/numpys_way.rs": "surrounds a call of NumPy's through the C API",
    "python/ufunc/registry.rs": "registers loops and promoters with NumPy",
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
