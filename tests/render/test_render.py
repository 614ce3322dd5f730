import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageSequence

from search_envs.render import legend, style
from search_envs.render.frame import draw
from search_envs.render.gif import write_gif
from search_envs.render.scene import Scene, Vehicle
from search_envs.render.text import describe

NO_CELLS = np.empty((0, 2), np.int64)


def make_empty_scene(shape=(7, 13)):
    return Scene(
        "step 1 of 9", np.full(shape, 0.5), np.zeros(shape), [Vehicle((0, 0), 1)], NO_CELLS
    )


def make_full_scene(shape, size):
    random = np.random.default_rng(0)

    def sample_cells():
        return random.integers(shape, size=(4, 2))

    team = [
        Vehicle(tuple(sample_cells()[0]), i % 4, sample_cells(), sample_cells(), sample_cells())
        for i in range(size)
    ]
    mean, certainty, zones = random.random((3, *shape))
    links = [(sender, 0) for sender in range(1, size)]
    status = "a long status " * 30
    return Scene(
        status,
        mean,
        certainty,
        team,
        sample_cells(),
        sample_cells(),
        links,
        zones < 0.1,
        zones > 0.9,
        0,
    )


def find_changed_pixels(before, after):
    """Return the (y, x) of each pixel that differs."""
    return np.argwhere((before != after).any(axis=2))


@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 5), (7, 13), (100, 37), (660, 660), (2048, 1), (1, 2048)]
)
def test_frame_size_depends_only_on_grid(shape, size):
    frame = draw(make_full_scene(shape, size), "title")
    assert (frame.dtype, frame.shape[2]) == (np.uint8, 3)
    assert frame.shape == draw(make_empty_scene(shape), "other title " * 50).shape


@pytest.mark.parametrize("scale", [1, 2])
def test_target_is_centred_in_its_cell(scale):
    scene = make_empty_scene()
    plain = draw(scene, scale=scale)
    map_pixels = find_changed_pixels(
        plain, draw(replace(scene, mean=np.ones((7, 13))), scale=scale)
    )
    corner, cell = map_pixels.min(axis=0), (np.ptp(map_pixels, axis=0) + 1) / (7, 13)
    mean = scene.mean.copy()
    mean[5, 2] = 1
    for other in (replace(scene, mean=mean), replace(scene, targets=np.array([[5, 2]]))):
        centre = find_changed_pixels(plain, draw(other, scale=scale)).mean(axis=0)
        np.testing.assert_allclose((centre + 0.5 - corner) / cell, (5.5, 2.5), atol=0.03)


@pytest.mark.parametrize(
    ("heading", "forward"), [(0, (-1, 0)), (1, (0, 1)), (2, (1, 0)), (3, (0, -1))]
)
def test_a_vehicle_points_along_its_heading(heading, forward):
    plain = draw(make_empty_scene())
    frame = draw(
        replace(
            make_empty_scene(), vehicles=[*make_empty_scene().vehicles, Vehicle((3, 6), heading)]
        )
    )
    along = find_changed_pixels(plain, frame) @ forward
    assert along.mean() < (along.min() + along.max()) / 2 - 1  # The tail has more pixels.


@pytest.mark.parametrize(
    "field", ["status", "mean", "certainty", "targets", "finds", "links", "no_fly", "blocked"]
)
def test_every_scene_field_affects_frame(field):
    scene = make_full_scene((7, 13), 3)
    assert len(
        find_changed_pixels(
            draw(scene), draw(replace(scene, **{field: getattr(make_empty_scene(), field)}))
        )
    )


@pytest.mark.parametrize("field", ["trail", "footprint", "detections"])
def test_every_vehicle_field_affects_frame(field):
    vehicle = Vehicle((0, 0), 1, **{field: np.array([[0, 2], [0, 1]])})
    assert len(
        find_changed_pixels(
            draw(make_empty_scene()), draw(replace(make_empty_scene(), vehicles=[vehicle]))
        )
    )


def test_legend_lists_only_applicable_entries():
    extras = set(legend.list_entries(make_full_scene((7, 13), 3))) - set(
        legend.list_entries(make_empty_scene())
    )
    assert extras == {"radio link", "no-fly", "blocked"}


def test_draw_returns_new_array():
    draw(make_empty_scene())[:] = 0
    assert draw(make_empty_scene())[0, 0].tolist() == list(style.BACKGROUND)


def test_describe_gives_one_character_per_cell():
    zones = np.array([[0, 0, 0, 1], [2, 0, 0, 0]])
    scene = Scene(
        "step 1 of 9",
        np.array([[0.5, 0.5, 0.5, 0.5], [0.5, 0.07, 1.0, 0.5]]),
        None,
        [Vehicle((0, 0), 1, detections=np.array([[0, 1]]))],
        targets=np.array([[0, 2]]),
        finds=np.array([[1, 3]]),
        no_fly=zones == 1,
        blocked=zones == 2,
    )
    assert describe(scene).splitlines()[:3] == ["step 1 of 9", "> ! T /", "# 0 9 *"]


def test_text_of_a_large_grid_fits_a_terminal():
    lines = describe(
        replace(make_empty_scene((659, 660)), targets=np.array([[658, 659]]))
    ).splitlines()
    assert len(lines) == 62
    assert lines[-2] == "5 " * 59 + "T"


def test_gif_preserves_flat_colours_and_static_pixels(tmp_path):
    scene = make_full_scene((7, 13), 3)
    frames = [draw(replace(scene, targets=np.array([[3, step]]))) for step in range(4)]
    write_gif(tmp_path / "a.gif", iter(frames), fps=10)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["duration"] == 100
        decoded = [np.array(image.convert("RGB")) for image in ImageSequence.Iterator(gif)]
    for frame, shown in zip(frames, decoded, strict=True):
        assert np.abs(shown.astype(int) - frame).mean() < 1
        assert (shown[(frame == 255).all(axis=2)] == 255).all()
        is_static = (frame == frames[0]).all(axis=2)
        np.testing.assert_array_equal(shown[is_static], decoded[0][is_static])


def test_a_gif_keeps_every_shade_of_the_colour_bars(tmp_path):
    frame = draw(make_full_scene((7, 13), 6))
    write_gif(tmp_path / "a.gif", [frame], fps=10)
    with Image.open(tmp_path / "a.gif") as gif:
        shown = np.array(gif.convert("RGB"))
    for shade in np.frombuffer(style.MEAN_SCALE + style.CERTAINTY_SCALE, np.uint8).reshape(-1, 3):
        assert (shown[(frame == shade).all(axis=2)] == shade).all()


def test_gif_requires_frames_of_one_size(tmp_path):
    for frames in ([], [draw(make_empty_scene()), draw(make_empty_scene((2, 2)))]):
        with pytest.raises(ValueError, match="one size"):
            write_gif(tmp_path / "a.gif", frames, fps=10)


def test_close_event_closes_only_its_window(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    from search_envs.render.window import Window, pygame

    frame = draw(make_empty_scene())
    open_window, closed_window = Window(1000), Window(1000)
    open_window.show(frame)
    closed_window.show(frame)
    pygame.event.post(pygame.Event(pygame.WINDOWCLOSE, window=closed_window._window))
    for window in (open_window, closed_window, closed_window, open_window):
        window.show(frame)
    assert (open_window.closed, closed_window.closed) == (False, True)
    shown = pygame.surfarray.array3d(open_window._window.get_surface())
    np.testing.assert_array_equal(shown.swapaxes(0, 1), frame)
    for window in (open_window, open_window, closed_window):
        window.close()


@pytest.mark.skipif(sys.platform != "linux", reason="the conflict is with Mesa on Linux")
def test_torch_optimizer_loads_after_headless_window(tmp_path):
    """Mesa's LLVM crashes Triton's import, which the first optimizer triggers."""
    script = """
import importlib.util
from pathlib import Path
import numpy as np
from search_envs.render.window import Window, pygame

frame = np.full((32, 48, 3), 200, np.uint8)
window = Window(1000)
window.show(frame)
assert pygame.display.get_driver() != "dummy"
assert (pygame.surfarray.array3d(window._window.get_surface()) == 200).all()
assert "libLLVM" not in Path("/proc/self/maps").read_text()
if importlib.util.find_spec("torch"):
    import torch

    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
"""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SDL_") and name not in ("DISPLAY", "WAYLAND_DISPLAY")
    }
    environment["XDG_RUNTIME_DIR"] = str(tmp_path)  # It holds no Wayland socket.
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
