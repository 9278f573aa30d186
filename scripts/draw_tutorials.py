"""Runs the examples of the tutorials, and draws their pictures from the results."""

import doctest
import re
from pathlib import Path
from typing import Any

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
WRONG, RIGHT, REFERENCE = "#d55e00", "#0072b2", "#c8c8c8"


def names_after(tutorial: str) -> dict[str, Any]:
    text = (TUTORIALS / f"{tutorial}.md").read_text("utf-8")
    examples = "\n".join(re.findall(r"^```pycon\n(.*?)^```", text, re.M | re.S))
    test = doctest.DocTestParser().get_doctest(examples, {"__name__": "__main__"}, tutorial, "", 0)
    if doctest.DocTestRunner().run(test, clear_globs=False).failed:
        raise SystemExit(f"the examples of {tutorial}.md fail")
    return test.globs


def gaps(axes: Axes, names: dict[str, Any]) -> None:
    days = names["days"]
    axes.plot(days, names["truth"], color=REFERENCE, linewidth=4, label="with no gaps")
    axes.plot(days, names["by_hand"], color=WRONG, linewidth=1, label="by hand")
    axes.plot(days, names["regional"], color=RIGHT, linewidth=1, label="nonan.weighted_mean")
    axes.xaxis.set_major_formatter(dates.DateFormatter("%b"))
    axes.set(ylabel="regional mean, °C")


def gradient(axes: Axes, names: dict[str, Any]) -> None:
    axes.plot(names["cleaned"], color=REFERENCE, linewidth=5, label="on cleaned data")
    axes.plot(names["protected"], color=RIGHT, label="with protect")
    axes.plot(names["unprotected"], "o", color=WRONG, label="without: NaN after the first step")
    axes.set(xlabel="step", ylabel="loss", yscale="log")


if __name__ == "__main__":
    for draw in gaps, gradient:
        figure = Figure((8, 3.2), layout="constrained")
        draw(axes := figure.subplots(), names_after(draw.__name__))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        figure.savefig(TUTORIALS / f"{draw.__name__}.png", dpi=110)
