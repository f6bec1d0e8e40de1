"""Clustering methods, one per file, that implement the `Engine` interface in `base`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `base` imports numba, which listing the engine names does not need
    from shoal.engines.base import Engine

# Each name also has an entry in `shoal.settings.engines.ENGINE_OPTIONS`.
ENGINES = {
    "auto": "auto.engine:Auto",
    "sndstream": "sndstream:SndStream",
    "sknn": "sknn:Sknn",
    "gcstream": "gcstream:GcStream",
    "aclustream": "aclustream:ACluStream",
    "knn-incremental": "knn_incremental:KnnIncremental",
    "single-pass": "single_pass:SinglePass",
}


def load_engine_class(name: str) -> type[Engine]:
    """Import the engine `name`. Engines that are not used are never imported."""
    engine_class: type[Engine] = resolve_name(f"{__name__}.{ENGINES[name]}")
    return engine_class
