"""Settings of the snapshots."""

from typing import Annotated

from pydantic import Field

from shoal.settings.base import Duration, Section, SettingClass


class HistorySettings(Section):
    snapshot_tick: Annotated[Duration, SettingClass.OPERATIONAL] = "10s"
    """The stream time between snapshots."""
    pyramid_base: Annotated[int, SettingClass.OPERATIONAL] = Field(2, ge=2, le=10)
    """Each order of the pyramid keeps ticks this many times further apart than the one below."""
    pyramid_detail: Annotated[int, SettingClass.OPERATIONAL] = Field(2, ge=1, le=6)
    """Each order keeps `pyramid_base` to this power, plus one, ticks. A horizon overshoots by at
    most `pyramid_base` to the power of one minus this: by half, at the defaults."""
    grid_cells: Annotated[int, SettingClass.OPERATIONAL] = Field(1024, ge=16, le=65_536)
    """The most cells that the decaying grid holds."""
    grid_half_life: Annotated[int, SettingClass.OPERATIONAL] = Field(32_768, ge=1)
    """How many records it takes to halve a grid cell's weight. With `max_age`, the grid decays by
    stream time instead, halving in four times that period."""
