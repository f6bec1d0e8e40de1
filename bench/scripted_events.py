"""Streams of Gaussian clusters with one scripted change per phase, and a score of their events."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bench.scoreboard import LIFECYCLE_TYPES, STABILIZATION_RECORDS

PHASE_RECORDS = 15_000  # also the time allowed to report a change
_TRANSITION_RECORDS = 5_000
_SITE_COUNT, _SITE_RADIUS = 12, 40.0  # cluster positions on a circle, about 20 radii apart
_NOISE_SHARE = 0.03
_CHANGES = ("born", "split", "moved", "merged", "died", None)

type Script = list[str | None]  # the event type that each phase requires


class EventScore(NamedTuple):
    delays: list[int]  # in records, of each change that was reported
    miss_count: int
    false_count: int


def generate_scripted_stream(seed: int, dims: int) -> tuple[np.ndarray, Script]:
    """Return a stationary phase, then every change twice in random order, with the script."""
    rng = np.random.default_rng([seed, dims])
    angles = 2 * np.pi * np.arange(_SITE_COUNT) / _SITE_COUNT
    plane = np.linalg.qr(rng.normal(size=(dims, 2)))[0].T
    sites = _SITE_RADIUS * np.c_[np.cos(angles), np.sin(angles)] @ plane
    weights = {site: rng.uniform(1, 3) for site in range(0, _SITE_COUNT, 3)}
    script = [None, *(_CHANGES[index] for _ in range(2) for index in rng.permutation(6))]
    phases = []
    for change in script:
        paths, weights = _plan_paths(rng, change, weights), {}
        for _, end, weight in paths:
            weights[end] = weights.get(end, 0) + weight
        phases.append(_sample_phase(rng, sites, paths))
    return np.vstack(phases), script


def _plan_paths(rng, change: str | None, weights: dict[int, float]) -> list[tuple]:
    """Return (start site, end site, weight) per cluster. A cluster travels only to the next free
    or occupied site along the circle, so that no path crosses a third cluster."""
    paths = {site: (site, site, weight) for site, weight in weights.items()}
    occupied = sorted(weights)
    gaps = np.diff(occupied, append=occupied[0] + _SITE_COUNT)
    index = rng.choice(np.flatnonzero(gaps == gaps.min() if change == "merged" else gaps > 1))
    site, weight = occupied[index], weights[occupied[index]]
    target = (site + int(gaps[index] if change == "merged" else 1)) % _SITE_COUNT
    match change:
        case "born":
            paths[target] = target, target, rng.uniform(1, 3)
        case "split":
            paths[site], paths[target] = (site, site, weight / 2), (site, target, weight / 2)
        case "moved" | "merged":
            paths[site] = site, target, weight
        case "died":
            del paths[site]
    return list(paths.values())


def _sample_phase(rng, sites: np.ndarray, paths: list[tuple]) -> np.ndarray:
    starts, ends, weights = map(np.array, zip(*paths, strict=True))
    chosen, dims = rng.choice(len(paths), PHASE_RECORDS, p=weights / weights.sum()), sites.shape[1]
    progress = np.minimum(np.arange(PHASE_RECORDS) / _TRANSITION_RECORDS, 1)[:, None]
    points = (1 - progress) * sites[starts[chosen]] + progress * sites[ends[chosen]]
    points += rng.normal(0, dims**-0.5, points.shape)
    is_noise = rng.random(PHASE_RECORDS) < _NOISE_SHARE
    extent = 1.5 * _SITE_RADIUS * np.sqrt(2 / dims)
    points[is_noise] = rng.uniform(-extent, extent, (is_noise.sum(), dims))
    return points


def score_events(script: Sequence[str | None], events: Iterable[dict]) -> EventScore:
    """The first event of a phase's type is a hit. Any other lifecycle event is false, and so is
    `moved` in a phase without a change."""
    delays, false_count = {}, 0
    for event in events:
        if event["seq"] < STABILIZATION_RECORDS:
            continue
        phase = min(event["seq"] // PHASE_RECORDS, len(script) - 1)
        if event["type"] == script[phase] and phase not in delays:
            delays[phase] = event["seq"] - phase * PHASE_RECORDS
        elif event["type"] in LIFECYCLE_TYPES or (event["type"], script[phase]) == ("moved", None):
            false_count += 1
    change_count = sum(change is not None for change in script)
    return EventScore(list(delays.values()), change_count - len(delays), false_count)
