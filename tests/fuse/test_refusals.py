"""Whatever a formula refuses is named, with advice that works."""

import re

import nonan
import numpy as np
import pytest
from nonan._array.refusals import ALTERNATIVES

X = np.array([[1.0, -2, 4], [0, 3.5, 7], [2, 2, -9]])
WITH_NAN = np.where(X == 2, np.nan, X)


def written_by(function):
    def write(x, y, mask):
        x = x * 1
        function(x, y, mask)
        return x

    return write


#: What is refused, as a function of the names that the advice uses.
REFUSED = {
    **{name: lambda x, y, mask, name=name: getattr(x, name)(0, ddof=1) for name in ("var", "std")},
    "nanvar": lambda x, y, mask: np.nanvar(x, 0, ddof=1),
    "nanstd": lambda x, y, mask: np.nanstd(x, 0, ddof=1),
    **{
        name: lambda x, y, mask, name=name: getattr(np, name)(x, 0)
        for name in ("ptp", "count_nonzero", "nansum", "nanmean", "nanmax", "nanmin", "flip")
    },
    **{
        name: lambda x, y, mask, name=name: getattr(np, name)(x)
        for name in ("nan_to_num", "diff", "round", "around", "zeros_like", "ones_like")
    },
    **{
        f"{name}.reduce": lambda x, y, mask, name=name: getattr(np, name).reduce(x, 0)
        for name in ("add", "maximum", "minimum", "logical_or", "logical_and")
    },
    "average": lambda x, y, mask: np.average(x, 0, y),
    "norm": lambda x, y, mask: np.linalg.norm(x, 3, axis=0),
    "dot": lambda x, y, mask: x.dot(y),
    "cov": lambda x, y, mask: np.cov(x),
    "corrcoef": lambda x, y, mask: np.corrcoef(x),
    "outer": lambda x, y, mask: np.outer(x, y),
    "full_like": lambda x, y, mask: np.full_like(x, 3),
    **{
        f"where= of {name}": lambda x, y, mask, name=name: getattr(np, name)(x, 0, where=mask)
        for name in ("sum", "mean", "any", "all")
    },
    "where= of a ufunc": lambda x, y, mask: np.sqrt(y, out=x * 1, where=mask),
    "initial= of max": lambda x, y, mask: x.max(0, initial=3),
    "initial= of min": lambda x, y, mask: x.min(0, initial=3),
    "out= of clip": lambda x, y, mask: np.clip(x, 0, 1, x * 1),
    "order= of reshape": lambda x, y, mask: x.reshape((1, 9), order="F"),
    "order= of ravel": lambda x, y, mask: np.ravel(x, "F"),
    "order= of flatten": lambda x, y, mask: x.flatten("F"),
    "setting a part": written_by(lambda x, y, mask: setattr(x, "real", y)),
    "a mask as an index": lambda x, y, mask: x[mask].sum(),
    "item assignment": written_by(lambda x, y, mask: x.__setitem__(..., y)),
    "putmask": written_by(lambda x, y, mask: np.putmask(x, mask, y)),
    "copyto": written_by(lambda x, y, mask: np.copyto(x, y, where=mask)),
}
#: Where the advice's names stand for something else.
NAMES = {
    **{name: {"ddof": 1} for name in ("var", "std", "nanvar", "nanstd")},
    "full_like": {"y": 3},
    "initial= of max": {"y": 3},
    "initial= of min": {"y": 3},
    "a mask as an index": {"axis": None},
    "item assignment": {"mask": True},
}


@pytest.mark.parametrize("name", ALTERNATIVES)
def test_the_advice_gives_what_was_refused(name):
    operands = WITH_NAN if name.startswith("nan") else X, abs(X.T) + 1, X > 1
    with pytest.raises((TypeError, AttributeError)) as raised:
        nonan.fuse(REFUSED[name])(*operands)
    what, _, advice = str(raised.value).partition("; write ")
    assert re.match(r"[\w.]+", name)[0] in what
    code = re.split(r",? (?:and|or|which|for|with) ", advice.removeprefix("x = "))[0]

    @nonan.fuse
    def advised(x, y, mask):
        names = {"np": np, "nonan": nonan, "axis": 0, "shape": (1, 9), "x": x, "y": y, "mask": mask}
        return eval(code, names | NAMES.get(name, {}))

    np.testing.assert_allclose(advised(*operands), REFUSED[name](*operands), rtol=1e-14)


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        (lambda x: x.cumsum(), ".cumsum"),
        (lambda x: x.argmax(), ".argmax"),
        (lambda x: x.flat, ".flat"),
        (lambda x: np.tile(x, 2), "numpy.tile"),
        (lambda x: np.multiply.accumulate(x), "multiply.accumulate"),
        (lambda x: np.pad(x, 1, "median"), "the mode 'median' of pad"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type='odd' of pad"),
        (lambda x: np.concatenate([x, x], out=x), "'out' of concatenate"),
        (lambda x: np.stack([x, x], out=x), "'out' of stack"),
        (lambda x: x.take([0], out=x), "'out' of take"),
        (lambda x: x.sum(out=x), "'out' of sum"),
        (lambda x: x.copy(order="F"), "'order' of copy"),
        (lambda x: np.reshape(x, 9, copy=True), "'copy' of reshape"),
        (lambda x: np.modf(x, dtype=float), "'dtype' of modf"),
    ],
)
def test_the_rest_is_to_be_done_outside(formula, named):
    with pytest.raises((TypeError, AttributeError), match=f"{re.escape(named)}.*do that outside"):
        nonan.fuse(formula)(X)


def test_every_attribute_of_an_array_works_or_is_named():
    @nonan.fuse
    def look(x):
        for name in (it for it in dir(np.ndarray) if not it.startswith("_")):
            try:
                getattr(x, name)
            except AttributeError as error:
                assert re.match(rf"\.{name} is not supported.*; (write|do that)", str(error))
        assert not hasattr(x, "mask")

    look(X)


def test_a_list_that_contains_itself():
    endless = []
    endless += endless, endless
    with pytest.raises(ValueError, match="a list contains itself"):
        nonan.fuse(np.negative)(endless)
    with pytest.raises(RecursionError):
        nonan.weighted_mean(endless, 0)
