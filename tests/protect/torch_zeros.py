"""Rule 3 within PyTorch's own formulas: the samples of `OpInfo`, moved to their singular points.

Where `protect` turns a derivative that is not finite into a number, that number must be what
finite differences of PyTorch's own gradient give on all sides of the point.
"""

import warnings
from collections import Counter
from functools import cache, partial

import nonan.torch
import torch
from protect.torch_modes import CURVATURES, SLOPES, along
from torch.autograd import functional

_STEP = 1e-5


def _with_a_zero(x):
    return x.flatten().index_fill(0, torch.tensor(x.numel() // 2), 0).view(x.shape)


def _identity(x):
    return torch.ones_like(x) * (torch.eye(*x.shape[-2:]) if x.ndim > 1 else 1)


def _sloped(result):
    return ((result + 1) ** 2 * torch.arange(1, len(result) + 1).sqrt()).sum()


#: How the operand is changed, the loss of the result, and the weights that the loss is given. A
#: weight varies, so that of 0 is a flat step. Squares are smooth in repeated eigenvalues.
POINTS = [
    (_with_a_zero, _sloped, (1, 0)),
    (torch.zeros_like, _sloped, (1, 0)),
    (_identity, lambda it: it @ it, (1, 0)),
    (torch.clone, _sloped, (0,)),
]
#: Each with the order of its derivative.
MODES = [
    (lambda f, x, _: functional.vjp(f, x)[1], 1),
    *((it, 1) for it in SLOPES.values()),
    *((it, 2) for it in CURVATURES.values()),
    (lambda f, x, v: along(along(f, v), v)(x), 2),
]


def _near(found, expected):
    return (found - expected).abs() <= 1e-2 * (1 + expected.abs())


def _differences(f, x, direction):
    """The gradient, and the Hessian times the direction. Each is NaN where it jumps."""
    far_below, below, above, far_above = (
        functional.vjp(f, x + it * _STEP * direction)[1] for it in (-2, -1, 1, 2)
    )
    beside = functional.vjp(f, x + _STEP * direction.flip(0))[1]
    gradient = above.where(_near(below, above) & _near(beside, above), torch.nan)
    left, right = (below - far_below) / _STEP, (far_above - above) / _STEP
    return gradient, right.where(_near(left, right) & gradient.isfinite(), torch.nan)


def _has_no_limit(f, x, direction):
    """Whether the function jumps, as pivoting does, or PyTorch's own gradient is a convention."""
    x = torch.cat([x.new_ones(1), x[1:]])
    own, nearby = (functional.vjp(f, it)[1] for it in (x, x + _STEP * direction))
    return bool((own.isfinite() & ~_near(own, nearby)).any())


def _check(f, x, counts, protect):
    direction = torch.rand(len(x), generator=torch.Generator().manual_seed(1)).to(x) + 0.5
    limits = cache(lambda: not _has_no_limit(f, x, direction) and _differences(f, x, direction))
    for mode, order in MODES:
        # What PyTorch itself refuses does not apply. An error under `protect` is raised.
        try:
            plain = mode(f, x, direction)
            if plain.isfinite().all() or not limits():
                continue
        except Exception:
            continue
        found, expected = mode(protect(f), x, direction), limits()[order - 1]
        expected = expected if found.ndim else expected @ direction
        is_cured = found.isfinite() & ~plain.isfinite()
        counts["checked"] += 1
        counts["cured"] += bool(is_cured.any())
        counts["wrong"] += bool((is_cured & expected.isfinite() & ~_near(found, expected)).any())


def _weighted(op, loss, shape, is_symmetric, x):
    operand = x[1:].reshape(shape)
    return x[0] * loss(op((operand + operand.mT) / 2 if is_symmetric else operand * 1))


def sweep(name, problems, count, protect=nonan.torch.protect):
    """Counts the derivatives that PyTorch leaves not finite, and those that are cured or wrong."""
    counts = Counter()
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for problem in problems(count):
            for operand, op in problem.by_operand(2):
                if operand.dtype != torch.float64 or not 0 < operand.numel() < 100:
                    continue
                # These read one triangle, and have the gradient of a symmetric matrix.
                is_symmetric = any(it in name for it in ("eigh", "eigvalsh", "cholesky"))
                for change, loss, weights in POINTS:
                    f = partial(
                        _weighted, op, loss, operand.shape, is_symmetric and operand.ndim > 1
                    )
                    for it in weights:
                        x = torch.cat([operand.new_tensor([it]), change(operand).flatten()])
                        _check(f, x, counts, protect)
    return counts
