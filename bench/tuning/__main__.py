"""`python -m bench.tuning`: choose and ablate the constants of the default engine.

Both steps use generated streams and the public streams in DATA, and weight each family of each
source equally. Both also choose without each third of the public streams, and score that third.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click
import numpy as np

from bench.scoreboard import load_streams
from bench.tables import format_table
from bench.tuning.generated import GENERATORS
from bench.tuning.weights import fit_weights, record_trees
from shoal import Clusterer
from shoal.engines.auto.constants import CONSTANTS, Constants
from shoal.engines.auto.engine import Auto
from shoal.evaluation.measures import block_rand

FOLD_COUNT = 3
MIN_GAIN = 0.005  # a smaller difference is within what any change to a chaotic run causes
# The first alternative switches the part off, where it can be.
ALTERNATIVES = {
    "neighbor_count": (20,),
    "edge_range": (1e3,),
    "valley_penalty": (0.0,),
    "boundary_discount": (1.0,),
    "boundary_bonus": (0.0, 2.5),
    "merge_resistance": (0.0,),
    "split_resistance": (0.0,),
    "rare_share": (0.0,),
    "fence_width": (1.25,),
    "background_ratio": (1e3,),
    "vote_count": (1,),
    "drift_tolerance": (1e9, 0.007),
    "min_sample_size": (128,),
    "max_travel": (1e3,),
    "isolation_ratio": (1e3,),
    "refit_fraction": (0.5,),
    "run_share": (1.0,),
    "run_sample_size": (512,),
}


class Case(NamedTuple):
    family: str
    fold: int  # -1 for a generated stream, which is never held out
    points: np.ndarray
    labels: np.ndarray


def load_cases(data: Path, seed_count: int, max_records: int | None = None) -> list[Case]:
    cases = [
        Case(
            stream.family,
            index % FOLD_COUNT,
            stream.points[:max_records],
            stream.labels[:max_records],
        )
        for index, stream in enumerate(load_streams(data))
    ]
    for family, generators in GENERATORS.items():
        for seed in range(seed_count * (2 if family in ("shapes", "single") else 1)):
            generate = generators[seed % len(generators)]
            cases.append(
                Case(family, -1, *generate(np.random.default_rng(seed), 4000 << seed % 5 % 2))
            )
    return cases


def compute_importances(cases: Sequence[Case]) -> np.ndarray:
    keys = [(case.family, case.fold < 0) for case in cases]
    counts = Counter(keys)
    return np.array([1 / counts[key] for key in keys])


def score_case(case: Case, constants: Constants) -> tuple[float, int]:
    """Return the adjusted Rand index, and the lifecycle events after the window has filled."""
    clusterer = Clusterer()
    with patch.object(Auto, "constants", constants):
        result = clusterer.update(case.points)
    late_events = [event for event in result.events if event["seq"] > clusterer.settings.window]
    event_count = sum(event["type"] in ("born", "died", "split", "merged") for event in late_events)
    if case.family != "single":
        return block_rand(case.labels, result.cluster), event_count
    blocks = np.split(result.cluster, len(case.points) // 500)[1:]
    shares = [np.square(np.bincount(block + 1)[1:] / 500).sum() for block in blocks]
    return float(np.mean(shares)), event_count


@click.group()
def main() -> None:
    """Choose and ablate the constants in shoal/engines/auto/constants.py."""
    logging.disable(logging.WARNING)


data_argument = click.argument("data", type=click.Path(exists=True, path_type=Path))


@main.command()
@data_argument
@click.option("--seeds", default=24, show_default=True, help="Generated streams per family.")
def weights(data: Path, seeds: int) -> None:
    """Fit the evidence weights, starting from the current ones."""
    cases = load_cases(data, seeds)
    trees, importances, folds = [], [], []
    for case, importance in zip(cases, compute_importances(cases), strict=True):
        min_seq = 60 if case.family in ("single", "drift") else 1000
        recorded = record_trees(case.points, case.labels, min_seq)
        trees += recorded
        importances += [importance / len(recorded)] * len(recorded)
        folds += [case.fold] * len(recorded)
    print(fit_weights(trees, np.array(importances), CONSTANTS.evidence), flush=True)
    constants_by_fold = [
        CONSTANTS._replace(
            evidence=fit_weights(trees, importances * (np.array(folds) != fold), CONSTANTS.evidence)
        )
        for fold in range(FOLD_COUNT)
    ]
    public = [case for case in cases if case.fold >= 0]
    scores = [score_case(case, constants_by_fold[case.fold])[0] for case in public]
    print(f"Held-out mean: {np.average(scores, weights=compute_importances(public)):.3f}")


@main.command()
@data_argument
@click.option("--seeds", default=6, show_default=True, help="Generated streams per family.")
@click.option("--records", default=14_000, show_default=True, help="Of each public stream.")
def search(data: Path, seeds: int, records: int) -> None:
    """Change one of the other constants at a time, and print what each change does."""
    cases = load_cases(data, seeds, records)
    importances, folds = compute_importances(cases), np.array([case.fold for case in cases])

    def average_scores(scores: np.ndarray, is_included: np.ndarray) -> float:
        return float(np.average(scores, weights=importances * is_included))

    changes = [{}, *({name: value} for name, values in ALTERNATIVES.items() for value in values)]
    results = []
    print(format_table(["Change", "Public", "Generated", "Late events"], []))
    for change in changes:
        constants = CONSTANTS._replace(**change)
        scores, event_counts = np.array([score_case(case, constants) for case in cases]).T
        results.append(scores)
        means = (f"{average_scores(scores, source):.3f}" for source in (folds >= 0, folds < 0))
        print("|", " | ".join([str(change), *means, f"{event_counts.sum():.0f}"]), "|", flush=True)

    def choose_constants(is_included: np.ndarray) -> dict[str, float]:
        gains = [average_scores(scores - results[0], is_included) for scores in results]
        chosen = [changes[index] for index in np.argsort(gains) if gains[index] > MIN_GAIN]
        return {name: value for change in chosen for name, value in change.items()}

    print("Changes that gain:", choose_constants(folds < FOLD_COUNT))
    held_out = np.zeros(len(cases))
    for fold in range(FOLD_COUNT):
        constants = CONSTANTS._replace(**choose_constants(folds != fold))
        for index in np.flatnonzero(folds == fold):
            held_out[index] = score_case(cases[index], constants)[0]
    print(f"Held-out mean: {average_scores(held_out, folds >= 0):.3f}")


if __name__ == "__main__":
    main()
