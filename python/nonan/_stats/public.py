"""What every public statistic has: its module, and the docs of the parameters that many share."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = """\
x : array_like
    The values.
w : array_like, optional
    A mask or weights, broadcast against `x`. A zero removes its element, whatever that is.
axis : int, tuple of int or None, optional
    The axes to reduce over; {default_axes} by default.
keepdims : bool, optional
    Keep those axes, at length 1.
skipna : bool, optional
    Also remove each element whose value or weight is NaN.
ddof : float, optional
    Taken from the sum of the weights, which are counts. If more than `ddof` elements remain,
    and yet their weights add up to about that or less, they are not counts: the result is NaN.
reliability : bool, optional
    For weights that are not counts: divide by ``sum(w) - ddof * sum(w**2) / sum(w)``, as
    ``np.cov`` does for `aweights`. Their scale then does not matter.
dim : str or sequence of str, optional
    For a `DataArray` or a `Dataset`, the dimensions in place of `axis`.
by : array_like of int, or a key, optional
    {with_groups} each group: a code for each element of the reduced axes, of which a
    negative one leaves it out. Beside pandas or xarray objects, a key as `groupby` takes it.
groups : int, optional
    The number of groups; by default the greatest code plus one.
window : int, duration or Window, optional
    Gives one result for each element, of the window along one axis that ends there."""

_PARAMETERS = re.compile(r"^(?:Parameters\n-+\n(.*?)\n\n)?(?=Returns$)", re.MULTILINE | re.DOTALL)
#: The parameters that each function describes itself.
_OWN: dict[object, dict[str, str]] = {}


def public(function: Function, sibling: object = None) -> Function:
    """Its docstring gets the shared text for each parameter that it does not describe itself."""
    # Pickles name the function by this module, so it must never change.
    function.__module__ = "nonan"
    if doc := inspect.getdoc(function):  # There is none under `python -OO`.
        before, own, after = _PARAMETERS.split(doc, 1)
        _OWN[function] = _OWN.get(sibling, {}) | _entries(own or "")
        function.__doc__ = f"{before}Parameters\n----------\n{_completed(function)}\n\n{after}"
    return function


def public_like(sibling: object) -> Callable[[Function], Function]:
    """As `public`, but what the sibling says of a parameter comes before the shared text."""
    return lambda function: public(function, sibling)


def _completed(function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters
    takes_last_axis = "axis" in parameters and parameters["axis"].default == -1
    shared = _SHARED.format(
        default_axes="the last" if takes_last_axis else "all",
        with_groups="Gives one result for" if "keepdims" in parameters else "Works within",
    )
    entries = _entries(shared) | _OWN[function]
    return "\n".join(dict.fromkeys(entries[name] for name in parameters))


def _entries(text: str) -> dict[str, str]:
    """By the name of each parameter. One entry may describe several."""
    entries = re.split(r"\n(?=\S)", text)
    return {name: it for it in entries for name in it.partition(" : ")[0].split(", ")}
