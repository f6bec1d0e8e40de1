"""Each engine's options. They sit under the engine's name in the settings, as in `sknn.k`."""

from typing import Self

from pydantic import Field, model_validator

from shoal.settings.base import Section


class WindowedOptions(Section):
    k: int | None = Field(None, ge=2, le=200)
    """The number of neighbors of a point. Unset, 10 to 30, by method and dimensions, or fewer on a
    short stream."""
    max_points: int | None = Field(None, ge=32, le=1_000_000)
    """Cluster a sample of about this many of the window's distinct points. Unset, all of them in up
    to three dimensions and 3,072 in more; `knn-incremental` takes 3,072 and 2,048."""
    refresh: float = Field(0.4, gt=0, le=0.5)
    """Recluster once this fraction of the window is new."""
    outlier_buffer: int | None = Field(None, ge=1)
    """Recluster earlier, once this many records were labeled noise. Unset, 1/24 of the window."""
    fence: bool = True
    """Bound each cluster where its density falls off, and cut thin lines between shapes. If false,
    only the paper's test finds noise."""


class SndStreamOptions(WindowedOptions):
    min_shared: int | None = Field(None, ge=1)
    """The neighbors that two points must share to be linked (the paper's k_s); requires `k`.
    Unset, half of k, or fewer if that would leave many points with few links."""
    density_threshold: float = Field(4, ge=0)
    """The density that a point must exceed to be in a cluster (the paper's R_d)."""
    outlier_ratio: float = Field(1.2, ge=1)
    """A point whose mean neighbor distance exceeds this multiple of its cluster's mean is an
    outlier (the paper's alpha)."""

    @model_validator(mode="after")
    def _check_min_shared(self) -> Self:
        if self.min_shared and self.min_shared >= (self.k or 0):
            raise ValueError(f"min_shared is {self.min_shared}; set k to more than min_shared")
        return self


class SknnOptions(WindowedOptions):
    min_shared: int | None = Field(None, ge=0)
    """Edges of a lower similarity are dropped. Unset, about the weakest quarter are."""
    noise_density: float | None = Field(None, ge=0)
    """Points of a lower density are noise. Unset, about the sparsest 7% are."""
    representative_density: float | None = Field(None, ge=0)
    """Points of at least this density are representatives. Unset, the densest 80% are."""


class KnnIncrementalOptions(WindowedOptions):
    start_records: int = Field(256, ge=16, le=10_000)
    """The number of records that the initial k-means clusters."""
    start_clusters: int | None = Field(None, ge=1, le=1000)
    """The number of clusters of the initial k-means. Unset, it makes many, which then merge."""
    tightness: float = Field(-0.5, le=1)
    """A new point joins neighbors that lie m apart if it is within (1 - tightness) m of them
    (the paper's tau, over m)."""
    key_margin: float = Field(0.2, ge=0, le=1)
    """How much two clusters' fractions of the neighbors may differ at a key point."""
    separation: float = Field(2.2, gt=0)
    """Split a cluster whose halves lie farther apart than this many times the sum of their
    standard deviations. The halves of a Gaussian give 1.3, and those of a uniform band 1.7."""
    merge: bool = True
    """Merge adjacent clusters that would not be split. The paper does not."""
    refresh: float = Field(0.25, gt=0, le=0.5)
    """Insert the new points once this fraction of the window is new."""


class GridOptions(Section):
    cell_size: float | None = Field(None, ge=1e-30, le=1e30)
    """The side of a cell, in scaled units. Unset, it is estimated from the data."""
    axes: int = Field(4, ge=1, le=128)
    """Points with more dimensions than this are projected onto this many principal axes."""


class GcStreamOptions(GridOptions):
    reach: float | None = Field(None, ge=1e-30, le=1e30)
    """Centroids this close attract and merge (Dislen), in scaled units. Unset, 1.2 cells."""
    decay: float | None = Field(None, ge=0.9, lt=1)
    """The factor that each record multiplies the weights by. Unset, they sum to half a window."""
    centroid_memory: float = Field(0.96, gt=0, le=2)
    """Below 1, centroids follow recent records more closely than weights do (k)."""
    max_cores: int | None = Field(None, ge=1)
    """Keep only this many of the heaviest core cells (N_cg), and so at most this many clusters."""
    dense: float = Field(3.0, gt=1, le=1000)
    """A core's neighborhood weighs more than this many average cells (C_d)."""
    sparse: float = Field(0.7, gt=0, lt=1)
    """A cell at or under this fraction of the average weight is noise (C_s)."""
    coupling: bool = True
    """Whether a record also changes the weights of the adjacent cells."""
    max_cells: int = Field(4096, ge=16, le=100_000)
    """Above this count, the lightest cells are dropped."""

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        if self.reach and self.cell_size and self.reach > 8 * self.cell_size:
            raise ValueError("reach spans more than 8 cells; raise cell_size or lower reach")
        return self


class ACluStreamOptions(GridOptions):
    period: int | None = Field(None, ge=16, le=1_000_000)
    """Records between passes that merge, split and drop boxes (W). Unset, half the window."""
    min_density: float | None = Field(None, gt=0, le=1e6)
    """Records per period that make a cell dense (D_clu). Unset, it is estimated from the data."""
    start_probability: float = Field(0.8, gt=0, le=1)
    """The probability that a record outside every box creates one (P_guess)."""
    max_volume: int = Field(4, ge=1, le=256)
    """The maximum number of cells in a box."""
    max_boxes: int = Field(4096, ge=16, le=100_000)
    """Above this count, the boxes with the fewest recent records are dropped."""


class SinglePassOptions(Section):
    threshold: float | None = Field(None, gt=0, le=1e15)
    """The maximum distance at which a record joins a centroid, in scaled units. Under the cosine
    metric, a similarity s is a distance of sqrt(2 - 2s). Unset, it is estimated from the data."""
    memory: int = Field(256, ge=1)
    """A centroid is the mean of about this many of its last records."""


ENGINE_OPTIONS: dict[str, type[Section]] = {
    "auto": Section,
    "sndstream": SndStreamOptions,
    "sknn": SknnOptions,
    "gcstream": GcStreamOptions,
    "aclustream": ACluStreamOptions,
    "knn-incremental": KnnIncrementalOptions,
    "single-pass": SinglePassOptions,
}
