"""The pictures that `--charts` draws."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .catalog import INTERFACE, TARGETS
from .measure import Results
from .report import ratio

BLUE, ORANGE, GREY = "#2a78d6", "#eb6834", "#52514e"


def speed(results: Results) -> Figure:
    """A bar from parity to each row's ratio, with the other interfaces and the target as marks."""
    rows = {name: row for name, row in results.items() if name in TARGETS and ratio(row, "c-table")}
    figure = Figure(figsize=(8, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [ratio(row, "c-table") or 1 for row in rows.values()]
    labels = [f"{name}   {value:.2f}x" for name, value in zip(rows, ratios, strict=True)]
    axes.barh(labels, [value - 1 for value in ratios], left=1, height=0.6, color=BLUE, label="C")
    marks = [
        (INTERFACE["cpp-table"], [ratio(row, "cpp-table") for row in rows.values()], "o", GREY),
        (INTERFACE["csharp"], [ratio(row, "csharp") for row in rows.values()], "D", ORANGE),
        ("target for C", [TARGETS.get(name) for name in rows], "|", "black"),
    ]
    for label, values, marker, color in marks:
        xs = [value or float("nan") for value in values]
        axes.plot(xs, labels, marker, color=color, markersize=12 if marker == "|" else 4, label=label)
    axes.axvline(1, color=GREY, linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("best peer / tasklane (right of 1x: tasklane is ahead)")
    axes.set_ylim(len(rows) - 0.4, -0.6)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def timeline(results: Results) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    figure.suptitle(
        "Jobs that block for 100 ms, on the default pool: 200 a second, 600 from 2 s, none from 4 s",
        fontsize=10,
    )
    panels = figure.subplots(2, sharex=True, squeeze=False)[:, 0]
    for axes, (series, title) in zip(
        panels, [("threads", "threads in the process"), ("queued", "jobs queued")], strict=True
    ):
        for program, label, color in (("c-table", "tasklane", BLUE), ("dotnet", ".NET", ORANGE)):
            for sample in results["timeline"].get(program, [])[-1:]:
                points = {key: value for key, value in sample["details"].items() if key.startswith(series)}
                seconds = [int(key.split("@")[1]) / 1000 for key in points]
                axes.plot(seconds, list(points.values()), color=color, label=label)
        axes.set_ylabel(title)
    panels[0].legend(frameon=False)
    panels[1].set_xlabel("seconds")
    return figure


def draw(suites: dict[str, Results], folder: Path) -> None:
    """Writes speed.svg and timeline.svg, as far as their suites were run."""
    folder.mkdir(parents=True, exist_ok=True)
    matplotlib.rc("svg", fonttype="none", hashsalt="tasklane")
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("font", size=9)
    for suite, name, chart in (("table", "speed", speed), ("timeline", "timeline", timeline)):
        if suite in suites:
            chart(suites[suite]).savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
