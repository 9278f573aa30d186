"""The names that are private to PyTorch, or that change between its versions."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context, ContextVar
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch._dynamo import guards
from torch._dynamo.comptime import comptime

Node: TypeAlias = Any
Op: TypeAlias = Any
T = TypeVar("T")


# Formulas

nonstrict_trace = torch._dynamo.nonstrict_trace
register_backend = torch._dynamo.register_backend
set_grad_enabled = torch._C._set_grad_enabled
any_requires_grad = torch._C._any_requires_grad
#: One that `is_grads_batched` makes, which shows no memory, and asks no op for a batching rule.
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
#: Older versions show function modes the plain tensor inside a stand-in of the compiler's.
is_functional = torch._is_functional_tensor
#: One of zeros that has no memory, as some of PyTorch's gradients are.
is_zero_tensor = Tensor._is_zerotensor
softmax_backward = torch._softmax_backward_data


def is_compiling() -> bool:
    """Older versions say so only in code that Dynamo traces, not in that which it calls."""
    return torch.compiler.is_compiling() or torch._guards.TracingContext.try_get() is not None


def guard_identity(value: object) -> None:
    """In code that Dynamo traces. In older versions `id` does not do that for a function."""
    comptime(_guard_identity)


def _guard_identity(context: Any) -> None:
    variable = context.get_local("value")._i_will_not_complain_if_bc_breaks_VariableTracker()
    if variable.source:
        guards.install_guard(variable.source.make_guard(guards.GuardBuilder.ID_MATCH))


def is_watched() -> bool:
    """By a transform, a mode or a tracer."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._is_tracing()
    )


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_any_autocast_enabled() -> bool:
    return bool(torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps"))


def version(tensor: Tensor) -> int:
    """How often it has been written to."""
    return int(tensor._version)


def may_share_memory(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    if type(tensor) is not Tensor or is_legacy_batched(tensor):
        return tensor._is_view() or any(tensor is it for it in others)
    return any(torch._C._is_alias_of(tensor, it) for it in others)


def symbols_of(length: Any) -> dict[str, int | None]:
    shapes = length.node.shape_env
    known = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    symbols = sorted(length.node.expr.free_symbols, key=str)
    return {str(it): int(known[it]) if it in known else None for it in symbols}


def evaluate(length: Any, values: Mapping[str, int]) -> int:
    expression = length.node.expr
    return int(expression.xreplace({it: values[str(it)] for it in expression.free_symbols}))


# Only `protect` and `diagnose` need the rest, so the loss of a name must break nothing else.

_LOST: Exception | None = None
try:
    from torch._C import _functorch
    from torch._decomp import decomposition_table
    from torch._functorch import eager_transforms, pyfunctorch
    from torch.autograd import forward_ad
    from torch.utils import _python_dispatch, _pytree

    DispatchMode = _python_dispatch.TorchDispatchMode
    push_mode = torch._C._push_on_torch_dispatch_stack
    without_modes = torch._C._DisableTorchDispatch
    without_transforms = torch._C._DisableFuncTorch
    function_modes = torch.overrides._get_current_function_mode_stack
    #: The mode in which `make_fx` records a graph, or None.
    proxy_mode = functools.partial(
        torch._C._get_dispatch_mode, torch._C._TorchDispatchModeKey.PROXY
    )
    decompositions: Mapping[Op, Callable[..., Any]] = decomposition_table
    leaves = _pytree.tree_leaves
    map_tensors = functools.partial(_pytree.tree_map_only, Tensor)

    current_node = torch._C._current_autograd_node
    will_run = torch._C._will_engine_execute_node
    next_sequence_number = torch.autograd._get_sequence_nr
    #: What a compiled graph calls to take a gradient within itself.
    GRADIENT_CALLS = torch.autograd.grad, eager_transforms._autograd_grad

    _IN_VIEW = torch._C._functions.CopySlices
    _SHOWS_OP_IN_VIEW = hasattr(_IN_VIEW, "_wrapped_node")
    _SHOWS_HOOKS = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")
    _push_hooks = torch._C._autograd._push_saved_tensors_default_hooks
except (AttributeError, ImportError) as error:
    _LOST = error


def require_names_of_protect() -> None:
    if _LOST:
        raise ImportError(
            f"nonan's protect and diagnose do not work with PyTorch {torch.__version__}; they were "
            "checked with 2.8 to 2.16. The rest of nonan.torch does not need them."
        ) from _LOST


def pop_mode() -> Any:
    # PyTorch 2.8 frees the mode before it returns it, unless it is held.
    held = _python_dispatch._get_current_dispatch_mode()
    torch._C._pop_torch_dispatch_stack(None)
    return held


def sequence_number(node: Node) -> int:
    return int(node._sequence_nr())


def is_operator(op: Op) -> bool:
    """`cond` and the like, which take functions, are not."""
    return isinstance(op, torch._ops.OpOverload)


def is_view(op: Op) -> bool:
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or name_of(op) == "_unsafe_view")


def keeps_places(op: Op) -> bool:
    """Whether it is pointwise, or one of those by which the node of a view gets at its part."""
    copies = "new_empty_strided", "copy_", "clone", "as_strided", "detach", "scalar_tensor"
    return torch.Tag.pointwise in op.tags or name_of(op) in copies


@functools.cache
def parameters(op: Op) -> list[tuple[str, bool]]:
    """The name of each, and whether the op writes to it."""
    return [
        (it.name, it.alias_info is not None and it.alias_info.is_write)
        for it in op._schema.arguments
    ]


@functools.cache
def name_of(op: Op) -> str:
    """`mul_` for `aten.mul_.Tensor`. An op of another library keeps its namespace."""
    return str(op._schema.name).removeprefix("aten::")


@functools.cache
def out_of_place(op: Op) -> Op:
    name = name_of(op)
    if op.namespace != "aten" or not name.endswith("_"):
        return op
    return getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, op)


@contextlib.contextmanager
def with_lazy_tensors() -> Iterator[None]:
    """Under a mode, ops would misread a lazy conjugate, and crash on a zero that has no memory."""
    keys, guard = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    with guard(keys.Conjugate, False), guard(keys.Negative, False), guard(keys.ZeroTensor, False):
        yield


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def stored_values(tensor: Tensor) -> Tensor:
    """Those of a sparse or nested tensor, which most ops refuse."""
    if tensor.layout is torch.strided and not tensor.is_nested:
        return tensor
    if tensor.is_mkldnn:
        return tensor.to_dense()
    return tensor._values() if tensor.is_sparse else tensor.values()


def tables_of(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    return module._buffers, module._parameters


# The engine


#: Whether the engine hands its caller's context to the threads of devices, and then drops it.
_SHARES_CONTEXT = hasattr(torch._C, "_remove_obj_from_tls")


def wrap_engine(wrapper: Callable[..., Any]) -> None:
    """Has each `backward` and `grad` call `wrapper(run, results, cotangents, ...)`.

    A hook has no other way to learn where its pass began. PyTorch wraps this function likewise.
    """
    if not hasattr(run := torch.autograd._engine_run_backward, "nonan"):

        @functools.wraps(run)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if not _SHARES_CONTEXT:
                with torch.autograd.set_multithreading_enabled(False):
                    return wrapper(run, *args, **kwargs)
            enclosing = _context_of_engine()
            try:
                return wrapper(run, *args, **kwargs)
            finally:
                # A pass erases it, also for the hooks of the node that began that pass.
                if enclosing is not None:
                    torch._C._stash_obj_in_tls("context", enclosing)

        vars(wrapped)["nonan"] = True
        for it in wrapped, wrapper:
            never_compile(it)
        torch.autograd._engine_run_backward = wrapped


def in_caller_of_engine(variable: ContextVar[T]) -> T | None:
    """Its value in the thread that began this pass. A device's nodes may run in another."""
    if not _SHARES_CONTEXT:
        return variable.get(None)
    return None if (context := _context_of_engine()) is None else context.get(variable)


def _context_of_engine() -> Context | None:
    return torch._C._get_obj_in_tls("context") if torch._C._is_key_in_tls("context") else None


# Transforms


def forward_order() -> int:
    """How many calls of `torch.func.jvp` are open."""
    return int(eager_transforms.JVP_NESTING)


def is_transformed(tensor: Tensor) -> bool:
    return bool(_functorch.is_functorch_wrapped_tensor(tensor) or is_legacy_batched(tensor))


def unbatched(tensor: Tensor) -> Tensor:
    """With the batches of `is_grads_batched` as axes."""
    level = 0
    while is_legacy_batched(tensor):
        level += 1
        tensor = torch._remove_batch_dim(tensor, level, 1, 0)
    return tensor


def levels(tensor: Tensor) -> list[Tensor]:
    """The tensor as each transform of `torch.func` sees it, down to the one with the values."""
    found = [tensor]
    while _functorch.is_functorch_wrapped_tensor(found[-1]):
        found.append(_functorch.get_unwrapped(found[-1]))
    return found


def tangents(tensor: Tensor) -> list[Tensor]:
    """Those at every level, and the tangents of those."""
    found: list[Tensor] = []
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    if not is_inexact or tensor.layout is not torch.strided:
        return found
    with contextlib.ExitStack() as stack:
        stack.enter_context(forward_ad._set_fwd_grad_enabled(True))
        for level in levels(tensor):
            # The wrapper of a transform that has returned, as `vjp` has, is at the level -2.
            if _functorch.is_batchedtensor(level) or _functorch.maybe_get_level(level) == -2:
                continue
            # An inner transform would wrap the tensor anew, and find no tangent.
            while (_functorch.maybe_current_level() or -1) > _functorch.maybe_get_level(level):
                if _functorch.maybe_current_level() is None:
                    break
                stack.enter_context(pyfunctorch.temporarily_pop_interpreter_stack())
            if (tangent := forward_ad.unpack_dual(level).tangent) is not None:
                found += [tangent, *tangents(tangent)]
    return found


def is_seed(tensor: Tensor) -> bool:
    """Whether its tangent is one that forward mode began with, and that no op has made."""
    return any(
        it._base is not None and tangents(it) and not tangents(it._base) for it in levels(tensor)
    )


# Nodes


def inner(node: Node) -> Node:
    """The node of an op that was applied in place to a view, if PyTorch shows it."""
    return (node._wrapped_node or node) if _SHOWS_OP_IN_VIEW and type(node) is _IN_VIEW else node


def hides_its_op(node: Node) -> bool:
    return not _SHOWS_OP_IN_VIEW and type(node) is _IN_VIEW


def is_built_in(node_type: type) -> bool:
    return getattr(torch._C._functions, node_type.__name__, None) is node_type


def is_compiled(node: Node) -> bool:
    is_scripted = node.name().endswith("DifferentiableGraphBackward")
    return is_scripted or hasattr(getattr(node, "_forward_cls", None), "_aot_id")


def is_ours(node: Node) -> bool:
    """That of a fused formula, whose gradient follows the rules by itself."""
    return getattr(node, "_forward_cls", type).__module__.startswith("nonan.")


def input_shape(node: Node, index: int) -> list[int]:
    return list(node._input_metadata[index].shape)


def input_dtype(node: Node, index: int) -> Any:
    return node._input_metadata[index].dtype


def saved(node: Node, name: str) -> Any:
    """None if the node has saved nothing by that name."""
    return getattr(node, f"_saved_{name}", None)


@functools.cache
def saved_tensor_names(node_type: type) -> list[str]:
    prefix = "_raw_saved_"
    return [it.removeprefix(prefix) for it in dir(node_type) if it.startswith(prefix)]


def stored(node: Node, names: Sequence[str]) -> tuple[list[Tensor], list[Any]]:
    """The saved tensors, and what holds those that a hook has put away, as a checkpoint does."""
    tensors: list[Tensor] = []
    holders: list[Any] = []
    if not _SHOWS_HOOKS:
        return _stored_by_reading(node, names)
    for name in names:
        try:
            raw = getattr(node, "_raw_saved_" + name)
        except RuntimeError:  # It was freed; the engine will say so.
            continue
        for it in raw if type(raw) is tuple else (raw,):
            if it is not None and (data := it.data) is not None:
                (tensors if it.unpack_hook is None else holders).append(data)
    return tensors, holders


def at_hand(node: Node, name: str) -> Any:
    """What it has saved, or None if to read that would call a hook or run a checkpoint again."""
    tensors, holders = stored(node, [name])
    handles: list[Any] = [getattr(it, "handles", None) for it in holders]
    task = torch._C._current_graph_task_id()
    if not (tensors or holders) or not all(isinstance(it, dict) and it.get(task) for it in handles):
        return None
    # The engine will report one that was overwritten, if it needs it.
    with contextlib.suppress(RuntimeError), contextlib.ExitStack() as stack:
        for holder, own in zip(holders, handles, strict=True):
            holder.handles = dict(own)  # A checkpoint gives each tensor out only once.
            stack.callback(setattr, holder, "handles", own)
        return saved(node, name)
    return None


def _stored_by_reading(node: Node, names: Sequence[str]) -> tuple[list[Tensor], list[Any]]:
    tensors: list[Tensor] = []
    with peeking() as holders:
        for name in names:
            with contextlib.suppress(RuntimeError):  # The engine will meet the same error.
                found = saved(node, name)
                each = found if type(found) is tuple else (found,)
                tensors += (it for it in each if it is not None and it.numel())
    return tensors, holders


class _Peek(threading.local):
    holders: list[Any] | None = None


_PEEK = _Peek()


class CustomBackwardError(Exception):
    """While `peeking`, it is raised in place of running a custom function's `backward`."""


@contextlib.contextmanager
def peeking() -> Iterator[list[Any]]:
    """What a hook has put away is listed in place of being unpacked, and reads as empty."""
    _PEEK.holders = holders = list[Any]()
    try:
        yield holders
    finally:
        _PEEK.holders = None


def _allow_peeking() -> None:
    """For a PyTorch that does not show what a node holds. It must precede the forward pass."""

    def watched(unpack: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def unpack_or_list(holder: Any) -> Any:
            if _PEEK.holders is None:
                return unpack(holder)
            _PEEK.holders += [] if holder is None else [holder]
            with without_modes():
                return torch.empty(0)

        # The compiler looks for hooks that are graphs, and those have no side effects.
        return unpack if isinstance(unpack, torch.fx.GraphModule) else unpack_or_list

    def apply(*args: Any) -> Any:
        if _PEEK.holders is not None:
            raise CustomBackwardError
        return run_backward(*args)

    module, custom = torch._C._autograd, torch.autograd.function.BackwardCFunction
    run_backward, register = custom.apply, module.SavedTensor.register_hooks
    custom.apply = apply
    module._push_saved_tensors_default_hooks = lambda f, g: _push_hooks(f, watched(g))
    module.SavedTensor.register_hooks = lambda it, f, g: register(it, f, watched(g))


if not (_LOST or _SHOWS_OP_IN_VIEW):
    _allow_peeking()


class _Handles(dict[object, object]):
    def __setitem__(self, key: object, handle: object) -> None:
        if handle is not None:
            super().__setitem__(key, handle)


def keep_unpacked(holders: list[Any]) -> contextlib.ExitStack:
    """Lets a checkpoint's tensors be unpacked more than once, until the result is closed."""

    def release(holder: Any) -> None:
        holder.handles = dict.fromkeys(holder.handles)

    stack = contextlib.ExitStack()
    for holder in holders:
        if type(getattr(holder, "handles", None)) is dict:
            holder.handles = _Handles(holder.handles)
            stack.callback(release, holder)
    return stack


# The compiler


#: The backend of the compiled function that was called last.
_ENTERED: ContextVar[str | None] = ContextVar("entered", default=None)


def begins_forward_mode(target: Any) -> bool:
    """Whether a compiled graph calls it for that."""
    return getattr(target, "__name__", None) == "_enter_dual_level"


def is_tracing() -> bool:
    return torch._guards.TracingContext.try_get() is not None


def tracing_backend() -> str | None:
    """The name of the backend for which `torch.compile` is reading Python, if it is."""
    translator = getattr(torch._dynamo.symbolic_convert.tls, "current_tx", None)
    if (output := getattr(translator, "output", None)) is None:
        return None
    return str(getattr(output.compiler_fn, "_compiler_name", ""))


def wrap_compiled_calls(notice: Callable[[str | None], None]) -> None:
    """Has each call of a compiled function first give `notice` the name of its backend."""
    frames = torch._dynamo.eval_frame
    if not hasattr(choose := frames._callback_from_stance, "nonan"):

        def wrapped(callback: Any) -> Any:
            if (found := choose(callback)) is not None:  # False runs what was compiled before.
                _ENTERED.set(_backend_of(found or callback))
                notice(_ENTERED.get())
            return found

        vars(wrapped)["nonan"] = True
        never_compile(wrapped)
        frames._callback_from_stance = wrapped


def running_backend() -> str | None:
    """The name of the backend whose code a function that was called now would run, if any."""
    callback = torch._C._dynamo.eval_frame.get_eval_frame_callback()
    # Past the limit on recompiling it is False, and what was compiled before still runs.
    return _ENTERED.get() if callback is False else _backend_of(callback)


def _backend_of(callback: Any) -> str | None:
    # `torch.cond` compiles its branches. Where this name is missing, that is with "eager".
    is_for_op = getattr(torch._higher_order_ops.utils, "_in_hop_compile", bool)
    if not callback or is_for_op():
        return None
    for link in "_torchdynamo_orig_backend", "_torchdynamo_orig_callable":
        while hasattr(callback, link):
            callback = getattr(callback, link)
    return str(getattr(callback, "compiler_name", getattr(callback, "__name__", "")))


def is_recording() -> bool:
    """Whether the ops are being recorded as a program, which will be run without us."""
    fx = torch.fx._symbolic_trace
    is_fx = (getattr(fx, "is_fx_symbolic_tracing", None) or fx.is_fx_tracing)()
    is_traced = is_fx and not torch.compiler.is_compiling() and not proxy_mode()
    return bool(is_traced or torch.compiler.is_exporting() or torch._C._is_tracing())


def never_compile(function: Callable[..., Any]) -> None:
    """Unlike `torch.compiler.disable`, this lets what it calls be compiled."""
    torch._dynamo.eval_frame.skip_code(function.__code__)


def inductor(graph: Any, inputs: Any, mode: str | None, options: Any) -> Callable[..., Any]:
    compiler = torch._TorchCompileInductorWrapper(mode, options, None)
    compiled: Callable[..., Any] = compiler(graph, inputs)
    return compiled
