"""MP4 videos and vector figures, as independent decoders read them."""

import weakref
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pypdfium2
import pytest
from media_readers import compute_local_error, rasterize_figure, read_mp4

from search_envs.render.frame import compute_layout, draw
from search_envs.render.scene import Scene, Vehicle
from search_envs.render.tiles import tile_frames
from search_envs.render.vector import write_figure
from search_envs.render.video import write_mp4

parametrize_figure_suffixes = pytest.mark.parametrize("suffix", [".svg", ".pdf"])


def make_scene(shape=(9, 12), has_terrain=False):
    """Return a scene that has every type of marker, region and line."""
    random = np.random.default_rng(0)
    mean, certainty, zones, cover = random.random((4, *shape))

    def sample_cells(count=3):
        return random.integers(shape, size=(count, 2))

    vehicles = [
        Vehicle(
            tuple(sample_cells()[0]), heading, sample_cells(12), sample_cells(), sample_cells(),
            altitude=1, charge=0.4, is_scout=heading == 3,
        )
        for heading in (0, 1, 2, 3, None)
    ]  # fmt: skip
    scene = Scene(
        "step 1 of 9", mean, certainty, vehicles, sample_cells(), sample_cells(), [(1, 0)],
        no_fly=zones < 0.2, blocked=zones > 0.9, viewer=0,
    )  # fmt: skip
    if has_terrain:
        maps = {"visibility": certainty, "water": cover < 0.1, "paths": cover > 0.9}
        return replace(scene, bases=sample_cells(1), **maps)
    return scene


@parametrize_figure_suffixes
@pytest.mark.parametrize(
    ("shape", "has_terrain"), [((9, 12), False), ((9, 12), True), ((1, 5), False), ((56, 20), True)]
)
def test_figure_matches_frame(tmp_path, suffix, shape, has_terrain):
    scene, path = make_scene(shape, has_terrain), tmp_path / f"figure{suffix}"
    write_figure(path, [scene], ["title"])
    error = compute_local_error(rasterize_figure(path), draw(scene, "title"))
    layout = compute_layout(scene, "title")
    (x, y), (width, height) = layout.map_corner, layout.grid.size
    # The fonts differ. On the map, a missing or rotated marker gives an error above 100.
    assert error[y : y + height, x : x + width].max() < 70
    assert error.mean() < 6


@parametrize_figure_suffixes
def test_figure_is_reproducible_under_any_matplotlib_style(tmp_path, suffix):
    first, second = tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    write_figure(first, [make_scene((2, 2))])
    with matplotlib.rc_context({"savefig.bbox": "tight", "figure.facecolor": "black"}):
        write_figure(second, [make_scene((2, 2))])
    assert first.read_bytes() == second.read_bytes()


def test_title_stays_text(tmp_path):
    title = r"<script> $\frac$ --> & é"
    for name in ("figure.svg", "figure.pdf"):
        write_figure(tmp_path / name, [make_scene((2, 2))], [title + "\x00"])
    elements = ElementTree.parse(tmp_path / "figure.svg").iter()
    assert not any(element.tag.endswith("script") for element in elements)
    content = (tmp_path / "figure.pdf").read_bytes()
    with pypdfium2.PdfDocument(content) as document:
        assert title in document[0].get_textpage().get_text_range()
    assert b"/FontFile2" in content and b"/Type3" not in content


@pytest.mark.parametrize(
    ("name", "scene_count", "titles", "cause"),
    [
        ("a.png", 1, None, ".svg or .pdf"),
        ("a.svg", 0, None, "scenes"),
        ("a.svg", 2, ["a"], "titles"),
    ],
)
def test_invalid_figure_arguments_write_nothing(tmp_path, name, scene_count, titles, cause):
    with pytest.raises(ValueError, match=cause):
        write_figure(tmp_path / name, [make_scene()] * scene_count, titles)
    assert not list(tmp_path.iterdir())


def test_tiles_fill_rows_and_leave_background():
    tiled = tile_frames([np.full((2, 3 - index % 2, 3), index, np.uint8) for index in range(5)])
    assert tiled[::2, :, 0].tolist() == [
        [0, 0, 0, 1, 1, 255, 2, 2, 2],
        [3, 3, 255, 4, 4, 4, 255, 255, 255],
    ]


@pytest.mark.parametrize("fps", [0.5, 8, 29.97])
def test_mp4_has_each_frame_in_its_colours(tmp_path, fps):
    colours = [(255, 255, 255), (196, 77, 12), (91, 155, 208), (0, 135, 95), (0, 0, 0)]
    path = tmp_path / "a: b.mp4"
    write_mp4(path, (np.full((33, 47, 3), colour, np.uint8) for colour in colours), fps)
    metadata, frames = read_mp4(path)
    assert (metadata["codec"], metadata["size"], metadata["fps"]) == ("h264", (48, 34), fps)
    assert metadata["pix_fmt"].startswith("yuv420p(tv, bt709")
    assert metadata["duration"] == pytest.approx(5 / fps, abs=0.01)
    for frame, colour in zip(frames, colours, strict=True):
        assert np.abs(frame.astype(int) - colour).max() <= 4
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_mp4_writer_releases_frames(tmp_path):
    references = []

    def generate_frames():
        for index in range(30):
            assert sum(reference() is not None for reference in references) <= 2
            references.append(weakref.ref(frame := np.full((16, 16, 3), index, np.uint8)))
            yield frame

    write_mp4(tmp_path / "a.mp4", generate_frames(), 8)
    assert len(read_mp4(tmp_path / "a.mp4")[1]) == 30


@pytest.mark.parametrize("sides", [[], [16, 32]])
def test_mp4_requires_frames_of_one_size(tmp_path, sides):
    with pytest.raises(ValueError, match="one size"):
        write_mp4(tmp_path / "a.mp4", [np.zeros((side, side, 3), np.uint8) for side in sides], 8)
    assert not list(tmp_path.iterdir())
