"""Draws the first levels of each test set."""

import dataclasses

import numpy as np
from PIL import Image

from search_envs.core.operations import seed_worlds
from search_envs.mission.landscape import TARGET_PREFERENCE
from search_envs.mission.settings import TEST_SETS, MissionSettings
from search_envs.mission.task import SoloMission
from search_envs.render import style
from search_envs.render.canvas import Box, Line
from search_envs.render.chart import Grid, draw_chart
from search_envs.render.raster import RasterCanvas

_LEVEL_COUNT = 2
_CELL_SIZE, _GAP, _LABEL_HEIGHT, _FONT_SIZE = 7, 10, 28, 17
_CROSS = 7 * np.array([[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]])
"""The two strokes that mark the peak of the prior: the last known position."""


def draw_test_sets() -> Image.Image:
    """Return an RGB image with a column per test set, and a row per level."""
    all_settings = [MissionSettings(levels=name) for name in TEST_SETS]
    tasks = [SoloMission("SearchMission-v0", settings, _LEVEL_COUNT) for settings in all_settings]
    grid = Grid(tasks[0].settings.shape, _CELL_SIZE, 1)
    pitch = grid.size[0] + _GAP
    size = (_GAP + len(tasks) * pitch, _LABEL_HEIGHT + _LEVEL_COUNT * pitch)
    canvas = RasterCanvas(Image.new("RGB", size, style.BACKGROUND))
    for column, task in enumerate(tasks):
        seed_worlds(task, 0)
        task.reset(task.all_rows, {"level": task.all_rows})
        left = _GAP + column * pitch
        canvas.draw_text(left, 4, TEST_SETS[column], _FONT_SIZE)
        maps = task.mission.maps
        densities = task.world.grid.to_maps(maps.prior / TARGET_PREFERENCE[maps.cover].clip(1))
        for level, density in enumerate(densities):
            corner = (left, _LABEL_HEIGHT + level * pitch)
            scene = dataclasses.replace(task.scene(level), vehicles=[])
            draw_chart(canvas, scene, grid, corner)
            peak = grid.to_pixels(np.argwhere(density == density.max())[0]) + corner
            strokes = [Line(peak + stroke, style.FOREGROUND, 3) for stroke in _CROSS]
            canvas.draw_lines(strokes, Box(*corner, *grid.size))
    return canvas.image
