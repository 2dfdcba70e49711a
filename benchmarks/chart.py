"""Plots the startup benchmark's results."""

from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

_COLOURS = {"ours": "#0072b2", "Go": "#d55e00"}


def draw_chart(path, seconds, peaks):
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = (("Start to label, ms", seconds, 1000), ("Peak RSS, MB", peaks, 1e-6))
    for axes, (title, results, scale) in zip(figure.subplots(1, 2), panels, strict=True):
        for name in dict.fromkeys(name for name, _ in results if name in _COLOURS):
            points = {
                size: [scale * run for run in runs]
                for (program_name, size), runs in results.items()
                if program_name == name
            }
            axes.plot(
                points.keys(), list(map(median, points.values())), "o-", label=name, color=_COLOURS[name]
            )
            bounds = (list(map(aggregate, points.values())) for aggregate in (min, max))
            axes.fill_between(points.keys(), *bounds, color=_COLOURS[name], alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel="nodes in the cluster", ylim=(0, None))
        axes.legend(frameon=False, loc="upper left")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
