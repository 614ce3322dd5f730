"""Colors and formats that the briefing's panels share."""

from matplotlib.ticker import FuncFormatter

TEXT_COLOR, WARNING_COLOR, TERRAIN_COLOR = "#1b1f27", "#b3261e", "#7a6a55"
ZONE_HAZARD_COLOR, TERRAIN_HAZARD_COLOR = "#ff9aa8", "#6fdcec"
"""The colors of legs from which a failsafe return would cross a zone, or meet the terrain."""


def make_percent_formatter() -> FuncFormatter:
    """Return a tick formatter that shows a fraction as a percentage."""
    return FuncFormatter(lambda fraction, _: f"{100 * fraction:.3g}%")
