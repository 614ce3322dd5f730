"""Plan on half of a drift simulation's particles, and score on the other half.

    python examples/plan_drift.py leeway.nc --start 2016-02-02T15:00Z

A few hundred particles give a noisy score, so the held-out ones are scored twice: unchanged, and as
copies with normal offsets whose standard deviation is one sweep width.
"""

import argparse
import math
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import xarray

import baselines
from search_envs.geo.frame import Frame
from search_envs.geo.particles import read_particles

SWEEP_WIDTH, SPEED, ENDURANCE = 66.0, 15.0, 3600
COPY_COUNT = 30


def compute_detected_fraction(plan, points, offsets):
    """Return the fraction of the particles' copies that enter the footprint of `plan`'s drone.

    `points` has shape (particles, seconds, 2). `offsets` holds each copy's displacement as x + iy,
    with shape (particles, copies).
    """
    track = plan.tracks[0]
    drone = np.column_stack([np.interp(range(ENDURANCE + 1), track[:, 2], v) for v in track.T[:2]])
    gaps = (points - drone) @ (1, 1j)
    particles, seconds = np.nonzero(
        abs(gaps) <= SWEEP_WIDTH / 2 + abs(offsets).max(axis=1)[:, None]
    )
    pair_indices, copies = np.nonzero(
        abs(gaps[particles, seconds, None] + offsets[particles]) <= SWEEP_WIDTH / 2
    )
    seen = np.zeros(offsets.shape, bool)
    seen[particles[pair_indices], copies] = True
    return seen.mean()


def main(path, start, splits, output_directory):
    simulation, particles = xarray.load_dataset(path), read_particles(path)
    start_index = np.abs(particles.times - start.timestamp()).argmin()
    launch = np.median(particles.positions[:, start_index], axis=0).round(7)
    seconds = start.timestamp() + np.arange(ENDURANCE + 1)
    in_plane = Frame(*launch).to_plane(particles.positions)
    points = np.apply_along_axis(lambda v: np.interp(seconds, particles.times, v), 1, in_plane)
    flight = {"launch": launch, "speed": SPEED, "endurance": ENDURANCE, "sweep_width": SWEEP_WIDTH}
    flight |= {"pod": 1, "reserve": 0, "acceleration": math.inf}
    rows = []
    for split in range(splits):
        rng = np.random.default_rng(split)
        seen, unseen = np.array_split(rng.permutation(len(points)), 2)
        offset_sets = (
            np.zeros((len(unseen), 1)),
            rng.normal(0, SWEEP_WIDTH, (len(unseen), COPY_COUNT, 2)) @ (1, 1j),
        )
        half = simulation[["lat", "lon"]].drop_attrs().isel(trajectory=seen).sortby("time")
        half.to_netcdf(output_directory / "half.nc", engine="h5netcdf")
        frozen = half.isel(time=[start_index] * len(half.time)).assign_coords(time=half.time)
        frozen.to_netcdf(output_directory / "frozen.nc", engine="h5netcdf")
        best, static_plan = (
            baselines.plan_search(output_directory / name, start=start, seed=split, **flight)
            for name in ("half.nc", "frozen.nc")
        )
        plans = {"best": best, **best.rivals, "best, ignoring drift": static_plan}
        plans["pattern, ignoring drift"] = max(
            static_plan.rivals.values(), key=lambda item: item.pos
        )
        rows.append(
            [
                [
                    item.pos,
                    *(
                        compute_detected_fraction(item, points[unseen], offsets)
                        for offsets in offset_sets
                    ),
                ]
                for item in plans.values()
            ]
        )
    scores = np.array(rows)  # [split, planner, planned or unseen or scattered]
    leads = scores[:, :1] - scores
    means, errors = scores.mean(axis=0), leads.std(axis=0, ddof=1) / np.sqrt(splits)
    print(f"In brackets is the lead of best, with its standard error over {splits} splits.")
    print(f"{'planner':24} {'planned':23} {'unseen':23} unseen, scattered")
    for name, *columns in zip(plans, means, leads.mean(axis=0), errors, strict=True):
        cells = ("{:.1%} ({:+.2%} ± {:.2%})".format(*item) for item in zip(*columns, strict=True))
        print(f"{name:24}", *cells, sep="  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("simulation", type=Path)
    parser.add_argument("--start", type=datetime.fromisoformat, required=True)
    parser.add_argument("--splits", type=int, default=8)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.simulation, options.start, options.splits, Path(scratch))
