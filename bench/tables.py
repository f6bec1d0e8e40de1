"""Formats results as Markdown."""

from collections.abc import Iterable, Sequence

MIN_ARI = 0.9  # below this adjusted Rand index the clusters were not found, and a speed is void


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def format_rate(rate: float) -> str:
    if rate >= 1e6:
        return f"{rate / 1e6:.2f}M"
    return f"{rate / 1e3:.0f}k" if rate >= 1e4 else f"{rate / 1e3:.1f}k"


def format_ari(ari: float, min_ari: float = MIN_ARI) -> str:
    """Format an adjusted Rand index, and mark it if it is below `min_ari`."""
    return f"({ari:.2f})" if ari >= min_ari else f"({ari:.2f}, **not found**)"
