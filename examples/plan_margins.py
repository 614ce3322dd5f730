"""Measure the gain of `best` over the patterns on your own map.

    python examples/plan_margins.py map.npy --pixel 30 --radius 1800

The map is any grid with north up. It is cut to a disc, and the drones start at its centre.
They sweep 66 m, detect for certain, turn and climb at no cost, and do not return.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np

import baselines
from search_envs.config.maps.reading import read_map
from search_envs.geo.frame import Frame, Window
from search_envs.geo.raster import Raster, geotiff

SWEEP_WIDTH, SPEED, FRAME = 66.0, 10.0, Frame(45.0, 10.0)
IDEAL = {"sweep_width": SWEEP_WIDTH, "speed": SPEED, "pod": 1, "acceleration": math.inf}
CASES = {"20 km": (20, 1), "100 km": (100, 1), "5 x 20 km": (100, 5)}


def make_centered_spiral(metres):
    """Return `metres` of an Archimedean spiral from the launch, as (latitude, longitude)."""
    angles = np.arange(0, 1000, 0.02)
    line = SWEEP_WIDTH / (2 * np.pi) * angles * np.exp(1j * angles)
    line = line[np.append(0, np.abs(np.diff(line)).cumsum()) <= metres]
    return FRAME.to_degrees(np.column_stack([line.real, line.imag]))


def plan_sortie(prior, km, drones=1):
    return baselines.plan_search(
        prior,
        launch=(FRAME.latitude, FRAME.longitude),
        endurance=1000 * km / drones / SPEED,
        reserve=0,
        drones=drones,
        return_to_base=False,
        **IDEAL,
    )


def main(values, pixel, radius, output_directory):
    rows, columns = values.shape
    window = Window(-columns * pixel / 2, -rows * pixel / 2, pixel, rows, columns)
    values = values[::-1] * (np.linalg.norm(window.centres(), axis=2) <= radius)
    prior = output_directory / "prior.tif"
    prior.write_bytes(geotiff(Raster.of_window(values, window, FRAME)))
    cumulative_mass = np.sort(values, axis=None)[::-1].cumsum() / values.sum()
    plans = {}
    print("case        best POS  over centred spiral  ceiling  over best pattern  seconds")
    for case, (km, drones) in CASES.items():
        start_time = time.process_time()
        best = plans[case] = plan_sortie(prior, km, drones)
        seconds = time.process_time() - start_time
        line = make_centered_spiral(1000 * km)
        spiral = baselines.score_routes(line, prior, **IDEAL).pos
        ceiling = cumulative_mass[
            min(round(1000 * km * SWEEP_WIDTH / pixel**2), len(cumulative_mass) - 1)
        ]
        pattern = max(best.rivals.values(), key=lambda rival: rival.pos)
        print(
            f"{case:10} {best.pos:9.2%} {best.pos / spiral - 1:+20.1%} {ceiling / spiral - 1:+8.1%}"
            f" {best.pos / pattern.pos - 1:+18.1%} {seconds:8.1f}  ({pattern.planner})"
        )
    first, long = plans["20 km"], plan_sortie(prior, 40)
    first.write(output_directory / "next.tif")
    gain = (1 - first.pos) * plan_sortie(output_directory / "next.tif", 20).pos
    half, added = long.pos - long.pos_at(20_000 / SPEED), long.pos - first.pos
    print(f"A second sortie of 20 km gains {gain / half:.0%} of the second half of 40 km,")
    print(f"and {gain / added:.0%} of what a plan for 40 km finds more than one for 20.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("map")
    parser.add_argument("--pixel", type=float, required=True, help="its side in metres")
    parser.add_argument("--radius", type=float, default=np.inf, help="in metres")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(read_map("map", options.map, missing=0), options.pixel, options.radius, Path(scratch))
