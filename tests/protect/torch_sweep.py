"""The contract's three properties, on the samples of PyTorch's own `OpInfo` and `ModuleInfo`.

To spoil an operand is to put NaN or an infinity in its first slice along some axis. The elements of
the result that this changes are then masked out, or for the third property all kept.
"""

import contextlib
import itertools
import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import nonan.torch
import torch
from nonan.torch._protect import host
from torch.autograd import forward_ad
from torch.utils import _pytree

UNCHANGED, MASKED, MATTERS = PROPERTIES = (
    "finite gradients are unchanged",
    "a masked NaN or infinity changes nothing",
    "a NaN that matters stays",
)
SPOILERS = torch.nan, torch.inf, -torch.inf


@contextlib.contextmanager
def as_on_a_gpu(enabled=True):
    """Takes the path on which a test of a tensor's values would make the host wait."""
    before, host.READS_CPU = host.READS_CPU, not enabled
    try:
        yield
    finally:
        host.READS_CPU = before


@dataclass
class Outcome:
    checked: Counter = field(default_factory=Counter)
    failed: Counter = field(default_factory=Counter)
    #: How many of the masked cases plain PyTorch gets wrong.
    needed: int = 0
    #: The masked cases that gave another finite number. The others that fail stay NaN.
    wrong: int = 0

    def note(self, name, holds):
        self.checked[name] += 1
        self.failed[name] += not holds


def _is_float(it):
    return isinstance(it, torch.Tensor) and (it.is_floating_point() or it.is_complex())


def _dense(tensor):
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _close(found, expected):
    tolerance = 1e-7 if found.dtype in (torch.float64, torch.complex128) else 1e-3
    return torch.isclose(found, expected, tolerance, tolerance)


class Problem:
    """A function of the tensors within `operands`, and perhaps of a module's parameters."""

    def __init__(self, function, operands, parameters=(), spoiled=3):
        self._function, self._parameters = function, list(parameters)
        #: How many of its operands are spoiled, each in turn.
        self._spoiled = spoiled
        self._flat, self._tree = _pytree.tree_flatten(operands)
        self.varying = [
            at for at, it in enumerate(self._flat) if _is_float(it) and it.requires_grad
        ]

    def run(self, change=None):
        flat = list(self._flat)
        for at in self.varying:
            flat[at] = flat[at].detach().clone()
        if change:
            at, axis, value = change
            (flat[at] if axis is None else flat[at].select(axis, 0)).fill_(value)
        leaves = [flat[at].requires_grad_() for at in self.varying] + self._parameters
        args, kwargs = _pytree.tree_unflatten(flat, self._tree)
        torch.default_generator.manual_seed(0)
        results = _pytree.tree_leaves(self._function(*args, **kwargs))
        return leaves, [_dense(it) for it in results if _is_float(it) and it.requires_grad]

    def values(self, change=None):
        return [it.detach() for it in self.run(change)[1]]

    def gradients(self, change=None, kept=None, *, protected=False):
        """Of a random sum of the results. It is no scalar, which would turn the guards off."""
        leaves, results = self.run(change)
        if kept is not None:
            results = [torch.where(keep, it, 0) for it, keep in zip(results, kept, strict=True)]
        parts = [(it.real + it.imag if it.is_complex() else it).flatten() for it in results]
        result = torch.cat([*parts, torch.zeros(2, dtype=parts[0].dtype)])
        weights = torch.rand(len(result), generator=torch.Generator().manual_seed(0)) + 0.5
        if protected:
            nonan.torch.protect(result)
        found = torch.autograd.grad(result, leaves, weights.to(result), materialize_grads=True)
        return torch.cat([_dense(it).flatten() for it in found])

    def _with(self, at, operand):
        flat = [it.detach().clone() if _is_float(it) else it for it in self._flat]
        flat[at] = operand
        args, kwargs = _pytree.tree_unflatten(flat, self._tree)
        torch.default_generator.manual_seed(0)
        return list(filter(_is_float, _pytree.tree_leaves(self._function(*args, **kwargs))))

    def by_operand(self, count):
        """The first dense operands, each with the results as a real vector that depends on it."""

        def f(at, operand):
            return torch.cat([it.real.flatten() for it in self._with(at, operand)])

        for at in self.varying[:count]:
            if self._flat[at].layout is torch.strided:
                yield self._flat[at].detach(), partial(f, at)

    def tangents(self, at, wrap=lambda it: it):
        """Along one operand. It is a square, so that the guards have something to follow."""
        x, f = self._flat[at].detach().clone(), wrap(lambda it: self._with(at, it * it))
        with forward_ad.dual_level():
            results = f(forward_ad.make_dual(x, torch.ones_like(x)))
            found = (forward_ad.unpack_dual(it).tangent for it in results)
            return torch.cat([_dense(it).flatten() for it in found if it is not None])

    def slices(self):
        for at in self.varying[: self._spoiled]:
            if (it := self._flat[at]).numel() and it.layout is torch.strided:
                yield from ((at, axis) for axis in [[None], [0], [0], [0, 1]][min(it.ndim, 3)])


def check(problem, outcome):
    def compare(change=None, kept=None):
        plain = problem.gradients(change, kept)
        return plain, lambda: problem.gradients(change, kept, protected=True)

    def check_unchanged(plain, found):
        outcome.note(UNCHANGED, bool((_close(found, plain) | ~plain.isfinite()).all()))

    # What PyTorch itself refuses does not apply. An error under `protect` is raised.
    try:
        clean, (plain, protected) = problem.values(), compare()
    except Exception:
        return
    check_unchanged(plain, protected())
    for at in problem.varying[:3]:
        try:
            plain = problem.tangents(at)
        except Exception:
            continue
        check_unchanged(plain, problem.tangents(at, nonan.torch.protect))
    for where in problem.slices():
        try:
            spoiled = [problem.values((*where, it)) for it in (*SPOILERS, 0.625)]
            kept = [
                torch.stack([it == own for it in others]).all(0) & own.isfinite()
                for own, *others in zip(clean, *spoiled, strict=True)
            ]
            expected = problem.gradients(None, kept)
            masked = [compare((*where, it), kept) for it in SPOILERS]
            first, second = (problem.gradients((*where, it)) for it in (0.625, 0.875))
            plain, protected = compare((*where, torch.nan))
        except Exception:
            continue
        check_unchanged(plain, found := protected())
        matters = first.isfinite() & second.isfinite() & ~_close(first, second) & ~plain.isfinite()
        if matters.any():
            outcome.note(MATTERS, not found[matters].isfinite().any())
        for plain, protected in masked:
            check_unchanged(plain, found := protected())
            # Where PyTorch gives another finite number, the first property has the last word.
            applies = expected.isfinite() & (~plain.isfinite() | _close(plain, expected))
            differs = applies & ~_close(found, expected)
            outcome.note(MASKED, not differs.any())
            outcome.needed += bool((applies & ~plain.isfinite()).any())
            outcome.wrong += bool((differs & found.isfinite()).any())


def _spread(samples, count):
    """That many from all over the list, or with None all of them."""
    samples = list(samples)
    return samples[:: max(1, len(samples) // count)][:count] if count else samples


def _of_op(op, count):
    dtypes = op.supported_backward_dtypes("cpu")
    usable = [it for it in (torch.float64, torch.float32, torch.complex128) if it in dtypes]
    for dtype in usable[:1]:
        for it in _spread(op.sample_inputs("cpu", dtype, requires_grad=True), count):
            # A NaN in the grid crashes PyTorch's own backward kernel.
            spoiled = 1 if "grid_sample" in op.name else 3
            yield Problem(op, ((it.input, *it.args), it.kwargs), spoiled=spoiled)


def _of_module(info, count):
    # oneDNN's kernels take only float32.
    for dtype, is_training in itertools.product([torch.float64, torch.float32], [True, False]):
        if is_training or info.train_and_eval_differ:
            inputs = info.module_inputs_func(info, "cpu", dtype, True, is_training)
            for it in _spread((it for it in inputs if it.forward_input), count):
                given = it.constructor_input
                module = info.module_cls(*given.args, **given.kwargs).to(dtype).train(is_training)
                operands = it.forward_input.args, it.forward_input.kwargs
                yield Problem(module, operands, module.parameters())


def ops():
    """For each differentiable op, a function from a count to that many problems."""
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        from torch.testing._internal.common_methods_invocations import op_db
    return {it.full_name: partial(_of_op, it) for it in op_db if it.supports_autograd}


def entries():
    """The same for each op and each module."""
    of_ops = ops()
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        from torch.testing._internal.common_modules import module_db
    return of_ops | {it.name: partial(_of_module, it) for it in module_db}


def sweep(problems, count):
    outcome = Outcome()
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for problem in problems(count):
            check(problem, outcome)
    return outcome
