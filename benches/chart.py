"""The chart of speed-ups over the fastest peer."""

from pathlib import Path

from benches.ufuncs import Cell, size_label


def draw(cells: list[Cell], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    functions = list(dict.fromkeys(cell.function for cell in cells))
    dtypes = list(dict.fromkeys(cell.dtype for cell in cells))
    sizes = list(dict.fromkeys(cell.size for cell in cells))
    figure, panels = pyplot.subplots(
        1, len(sizes), figsize=(11, 4.4), sharex=True, sharey=True, squeeze=False
    )
    for panel, size in zip(panels[0], sizes, strict=True):
        panel.axvline(1, color="black", linewidth=1)
        for index, (dtype, marker) in enumerate(zip(dtypes, "v^os+x", strict=False)):
            shown = [cell for cell in cells if (cell.size, cell.dtype) == (size, dtype)]
            heights = [functions.index(cell.function) + (index - 2.5) / 10 for cell in shown]
            panel.scatter([c.speedup() for c in shown], heights, 22, marker=marker, label=dtype)
        panel.set(xscale="log", title=f"{size_label(size)} elements")
        panel.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5×", "1×", "2×", "4×", "8×", "16×"])
        panel.minorticks_off()
        panel.grid(axis="x", alpha=0.3)
    panels[0][0].set_yticks(range(len(functions)), functions)
    panels[0][0].invert_yaxis()
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="lower center", ncols=len(dtypes))
    figure.suptitle(
        "nonan's speed over the fastest peer in each cell (right of the line is faster)"
    )
    figure.tight_layout(rect=(0, 0.06, 1, 1))
    figure.savefig(path, dpi=110)
