"""The ways to take a first or a second derivative in PyTorch."""

import nonan.torch
import torch
from torch import func
from torch.autograd import forward_ad, functional


def tangent_of_dual(f, x, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, direction))).tangent


def _gradient_of_dual(f, x, direction):
    x = x.clone().requires_grad_()
    tangent = tangent_of_dual(f, x, direction)
    if tangent is None or not tangent.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(tangent, x, materialize_grads=True)[0]


def along(f, direction):
    return lambda x: func.jvp(f, (x,), (direction,))[1].clone()


#: Each takes a function, a point and a direction. These give the slope along that direction.
SLOPES = {
    "jvp": lambda f, x, v: along(f, v)(x),
    "functional.jvp": lambda f, x, v: functional.jvp(f, x, v)[1],
}
#: These give its product with the Hessian.
CURVATURES = {
    "hvp": lambda f, x, v: functional.hvp(f, x, v)[1],
    "vhp": lambda f, x, v: functional.vhp(f, x, v)[1],
    "jvp of grad": lambda f, x, v: along(func.grad(f), v)(x),
    "grad of jvp": lambda f, x, v: func.grad(along(f, v))(x),
    "grad of a dual": _gradient_of_dual,
}


def by_columns(product):
    """Unlike `vmap`, this leaves a pole unmoved in the directions of the other variables."""

    def derivative(f):
        def at(x):
            directions = torch.eye(x.numel(), dtype=x.dtype).view(-1, *x.shape)
            found = torch.stack([product(f, x, it) for it in directions])
            return found.view(*x.shape, *found.shape[1:])

        return at

    return derivative


by_duals = by_columns(tangent_of_dual)


def by_a_gradient(x):
    """The same values, as a gradient that was guarded."""
    squares = nonan.torch.protect(lambda it: (it * it * x).sum() / 2)
    return func.grad(squares)(torch.ones_like(x.detach()))


FIRST = {
    "grad": func.grad,
    "jacrev": func.jacrev,
    "vmap": lambda f: lambda x: func.vmap(func.grad(f))(torch.stack([x, x]))[1],
    "jacfwd": func.jacfwd,
    "duals": by_duals,
    "batched": lambda f: lambda x: functional.jacobian(f, x, vectorize=True),
    "after a gradient": lambda f: func.grad(lambda x: f(by_a_gradient(x))),
}
SECOND = {
    "forward over reverse": func.hessian,
    "reverse over reverse": lambda f: func.jacrev(func.jacrev(f)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f)),
    "forward over forward": lambda f: func.jacfwd(func.jacfwd(f)),
}
#: One direction at a time.
BY_COLUMNS = {name: by_columns(it) for name, it in (SLOPES | CURVATURES).items()}
BY_COLUMNS["jvp of jvp"] = lambda f: BY_COLUMNS["jvp"](BY_COLUMNS["jvp"](f))


def with_and_without(transforms, f, x):
    """The name of each transform, its derivative under `protect`, and PyTorch's own."""
    for name, transform in transforms.items():
        try:
            plain = transform(f)(x)
        except RuntimeError as error:
            # PyTorch cannot differentiate the dual of a `logsumexp` or a `softmax`.
            assert name == "grad of a dual" and "inplace" in str(error), error
            continue
        yield name, transform(nonan.torch.protect(f))(x), plain
