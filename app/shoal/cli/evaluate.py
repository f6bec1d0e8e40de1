"""`shoal evaluate`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import orjson
from rich.console import Console

from shoal.cli.file_options import add_read_options, final_option, open_output_file
from shoal.cli.options import add_settings_options
from shoal.cli.progress import announce_compilation, format_notice, print_status, show_progress_bar
from shoal.engines import ENGINES
from shoal.errors import SettingsError, ShoalError
from shoal.evaluation.truth import GroundTruth
from shoal.files.labeling import label_rows
from shoal.files.multi_pass import MultiPassReader
from shoal.files.plot import get_image_format, require_analysis_extra
from shoal.files.source import ReadOptions, make_rereadable
from shoal.pipeline.output import Output
from shoal.pipeline.pipeline import Pipeline
from shoal.settings.load import PipelineSettings, Settings, validate_settings

# These need the optional `analysis` extra, which the command checks for first.
lazy from shoal.evaluation.display import build_tables, plot_trials
lazy from shoal.evaluation.trial import Trial, run_trial


@click.command()
@click.option("--label", required=True, metavar="COLUMN", help="The field of true classes.")
@click.option(
    "--engine", "engines", multiple=True, metavar="A,B", help="The engines to compare, or `all`."
)
@click.option(
    "--noise",
    multiple=True,
    default=("noise", "-1"),
    metavar="LABEL",
    help="A label that marks noise.  [default: noise, -1]",
)
@click.option(
    "--normal",
    multiple=True,
    metavar="LABEL",
    help="A normal class; the rest are then to be detected.  [default: all but noise]",
)
@click.option(
    "--block",
    type=click.IntRange(10, 5000),
    default=1000,
    show_default=True,
    help="Records scored together, for the figures over time.",
)
@final_option
@click.option("--over-time", is_flag=True, help="Add a table for each engine, by tenths.")
@click.option("--json", "as_json", is_flag=True, help="Print one object, with every block.")
@click.option("--plot", type=Path, metavar="IMAGE", help="Draw the measures over time.")
@add_settings_options("fields", "ignore")
@add_read_options
def command(
    settings: Settings,
    file: Path,
    read_options: ReadOptions,
    label: str,
    engines: Sequence[str],
    noise: Sequence[str],
    normal: Sequence[str],
    block: int,
    final: bool | None,
    over_time: bool,
    as_json: bool,
    plot: Path | None,
) -> None:
    """Cluster FILE without its labels, and measure the clusters against them."""
    require_analysis_extra("shoal evaluate")
    announce_compilation()
    with ExitStack() as stack:
        suffix = get_image_format(plot) if plot else ""
        image_file = stack.enter_context(open_output_file(plot, file)) if plot else None
        path = stack.enter_context(make_rereadable(file))
        on_progress = stack.enter_context(show_progress_bar("Evaluating"))
        reader = MultiPassReader(path, read_options, print_status, on_progress)
        engine_settings = _build_engine_settings(reader.resolve_settings(settings), engines, label)
        reader.pass_count = len(engine_settings) * (2 if final else 1)
        trials = _run_trials(
            engine_settings, reader, final, lambda: GroundTruth(label, noise, normal), block
        )
        if image_file:
            plot_trials(trials, file.name, image_file, suffix)
    if as_json:
        click.echo(orjson.dumps({"label": label, "block": block, "engines": trials}))
        return
    console = Console()
    console.width = max(console.width, 100)  # a narrow terminal wraps, and does not truncate
    for table in build_tables(trials, over_time):
        console.print(table, "")


def _build_engine_settings(
    settings: Settings, engines: Sequence[str], label: str
) -> list[PipelineSettings]:
    """Return the settings for each of `engines`, with the `label` field ignored."""
    if label in settings.fields:
        raise SettingsError(f"{label} is the label, so take it out of --fields")
    if settings.model_by:
        raise SettingsError("evaluate scores one clustering, so leave model_by unset")
    if settings.explode:
        raise SettingsError("evaluate scores one label per row, so leave explode unset")
    names = [name.strip() for argument in engines for name in argument.split(",")] or [
        settings.engine
    ]
    shared_values = settings.get_pipeline_settings().model_dump() | {
        "ignore": (*settings.ignore, label)
    }
    selected_engines = ENGINES if "all" in names else dict.fromkeys(names)
    return [
        validate_settings(PipelineSettings, shared_values | {"engine": name})
        for name in selected_engines
    ]


def _run_trials(
    engine_settings: Sequence[PipelineSettings],
    reader: MultiPassReader,
    final: bool | None,
    create_truth: Callable[[], GroundTruth],
    block: int,
) -> dict[str, Trial]:
    printed_notices: set[str] = set()

    def print_notices(output: Output) -> None:
        for text in map(format_notice, output.notices):
            if text not in printed_notices:
                printed_notices.add(text)
                print_status(text)

    trials = {}
    for settings in engine_settings:
        pipeline = Pipeline(settings, snapshots=False)
        try:
            rows = label_rows(pipeline, reader, final, print_notices)
            trials[settings.engine] = trial = run_trial(pipeline, rows, create_truth(), block)
        except SettingsError as error:  # the other engines may still accept the data
            print_status(f"{settings.engine}: {error}")
            continue
        excluded = "".join(
            f", {count:,} {reason}" for reason, count in trial.left_out.items() if count
        )
        print_status(f"{settings.engine}: {trial.overall['records']:,} rows scored{excluded}.")
    if not trials:
        raise ShoalError("no engine could cluster the file")
    return trials
