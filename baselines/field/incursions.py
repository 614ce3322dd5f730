"""Checking flown tracks against no-fly zones."""

from collections.abc import Sequence

import numpy as np
import shapely

from baselines.field.records import Incursion
from search_envs.geo.shapes import Zone
from search_envs.utils.arrays import Array


def find_incursions(tracks: Sequence[Array], zones: Sequence[Zone]) -> list[Incursion]:
    """Find the first entry of each track into each zone.

    Args:
        tracks: Rows of (x, y, seconds), float64 of shape (points, 3). Legs are straight.
        zones: The no-fly zones, in the same frame.

    Returns:
        The entries in chronological order.
    """
    incursions, tree = [], shapely.STRtree([zone.shape for zone in zones])
    for route, track in enumerate(tracks if zones else []):
        ends = np.stack([np.concatenate([track[:1], track[:-1]]), track], axis=1)
        legs = shapely.make_valid(shapely.linestrings(ends[..., :2]))  # a point for a hover
        leg_indices, zone_indices = tree.query(legs, "intersects")
        for zone_index in np.unique(zone_indices).tolist():
            leg, zone = leg_indices[zone_indices == zone_index].min(), zones[zone_index]
            distance = shapely.Point(ends[leg, 0, :2]).distance(legs[leg] & zone.shape)
            seconds = np.interp(distance, [0, legs[leg].length], ends[leg, :, 2])
            incursions.append(Incursion(zone.name, route, float(seconds)))
    return sorted(incursions, key=lambda incursion: incursion.seconds)
