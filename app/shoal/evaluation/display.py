"""Tables and plots of trial results."""

import math
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from rich import box
from rich.table import Table

from shoal.evaluation.report import MEASURE_TITLES, Scores, average_scores
from shoal.evaluation.trial import Trial
from shoal.files.plot import create_figure

_UNBOUNDED_MEASURES = ("cross_entropy", "sum_of_squares", "clusters")
_TABLE_INTERVALS = 10
_PLOT_INTERVALS = 200


def build_tables(trials: Mapping[str, Trial], over_time: bool) -> list[Table]:
    tables = [
        _build_table(
            "Whole file", "engine", {name: trial.overall for name, trial in trials.items()}
        )
    ]
    if any(len(trial.blocks) > 1 for trial in trials.values()):
        means = {name: trial.block_mean for name, trial in trials.items()}
        tables.append(_build_table("Mean over blocks", "engine", means))
    for name, trial in trials.items() if over_time else ():
        intervals = {
            f"{row:,}": scores
            for row, scores in _average_intervals(trial.blocks, _TABLE_INTERVALS).items()
        }
        tables.append(_build_table(f"{name} over time", "to row", intervals))
    return tables


def _average_intervals(blocks: Sequence[Scores], max_interval_count: int) -> dict[int, Scores]:
    """Return the mean scores of consecutive blocks, keyed by the row count at each interval's
    end."""
    interval_size = math.ceil(len(blocks) / max_interval_count)
    intervals = (
        blocks[start : start + interval_size] for start in range(0, len(blocks), interval_size)
    )
    return {int(interval[-1]["last_row"]) + 1: average_scores(interval) for interval in intervals}


def _build_table(title: str, heading: str, rows: Mapping[str, Scores]) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    table.padding, table.pad_edge = (0, 0), False
    table.add_column(heading, no_wrap=True)
    for measure_title in MEASURE_TITLES.values():
        table.add_column("\n".join(measure_title.rsplit(" ", 1)), justify="right", no_wrap=True)
    for name, scores in rows.items():
        table.add_row(
            name, *(_format_score(measure, scores[measure]) for measure in MEASURE_TITLES)
        )
    return table


def _format_score(measure: str, value: float) -> str:
    if math.isnan(value):
        return "-"
    if measure == "clusters":
        return f"{value:.1f}".removesuffix(".0")
    return format(value, ".3g" if measure == "sum_of_squares" else ".3f")


def plot_trials(
    trials: Mapping[str, Trial], title: str, image: BinaryIO, image_format: str
) -> None:
    figure = create_figure(title, 13, 9)
    panels = figure.subplots(3, 3, sharex=True)
    curves = {
        name: _average_intervals(trial.blocks, _PLOT_INTERVALS) for name, trial in trials.items()
    }
    for axes, (measure, measure_title) in zip(panels.flat, MEASURE_TITLES.items(), strict=True):
        for name, curve in curves.items():
            values = [scores[measure] for scores in curve.values()]
            axes.plot(list(curve), values, ".-", markersize=3, linewidth=1, label=name)
        axes.set_title(measure_title, fontsize=10)
        axes.grid(alpha=0.3)
        if measure not in _UNBOUNDED_MEASURES:
            axes.set_ylim(min(axes.get_ylim()[0], -0.03), 1.03)
    figure.supxlabel("row", fontsize=10)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(image, format=image_format)
