"""The benchmarks' command-line options and defaults."""

from dataclasses import dataclass
from pathlib import Path

import click

from shoal.engines import ENGINES

CACHE_DIRECTORY = Path(__file__).parent.parent / ".cache" / "bench"
DEFAULT_BROKERS = "127.0.0.1:9092"
DEFAULT_ENGINE = "auto"
DATA_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@dataclass(frozen=True)
class BenchOptions:
    seed: int
    quick: bool = False
    data_directory: Path | None = None
    brokers: str = DEFAULT_BROKERS
    engines: tuple[str, ...] = tuple(ENGINES)
    fastest_engine: str = "aclustream"
    dims: tuple[int, ...] = (2, 34, 384)
    streams: tuple[str, ...] = ()

    def scale_size(self, full_size: int) -> int:
        """Return `full_size`, a count of records or seconds, or a fifth of it if `quick` is set."""
        return full_size // 5 if self.quick else full_size
