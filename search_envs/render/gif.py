"""Writing frames as a looping GIF."""

import os
import tempfile
import zlib
from collections.abc import Iterable
from typing import IO

import numpy as np
from PIL import GifImagePlugin, Image

from search_envs.config.checks import number
from search_envs.render.style import SHADES
from search_envs.utils.arrays import Array
from search_envs.utils.files import open_atomic_path

_MAX_COLOURS = 255  # The 256th palette entry is transparent, and marks unchanged pixels.
_UNCHANGED = _MAX_COLOURS
_EXACT_COLOUR_COUNT = 184
_SAMPLED_FRAME_COUNT = 6
_FINAL_PAUSE_MS = 1000

validate_fps = number(0.1, 50)
"""The validator for a frame rate. Browsers slow down a GIF above 50 frames per second."""


def write_gif(path: str | os.PathLike[str], frames: Iterable[Array], fps: float) -> None:
    """Write a looping GIF that pauses for a second on its last frame.

    All frames share one palette without dithering, so static pixels do not flicker. Only two frames
    are in memory at a time, whereas Pillow's `save` would hold them all.

    Args:
        path: The output file, which is replaced atomically.
        frames: uint8 RGB arrays of (height, width, 3), all of one size.
        fps: Frames per second, from 0.1 to 50.

    Raises:
        ValueError: If `fps` is out of range, or the frames are none or differ in size.
    """
    duration = 10 * round(100 / validate_fps("fps", fps))
    with (
        tempfile.TemporaryFile() as spool_file,
        open_atomic_path(path) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        spool = _FrameSpool(frames, spool_file)
        palette = _Palette(_choose_colours(spool))
        previous = None
        for index in range(len(spool)):
            codes, lengths = spool.read_runs(index)
            frame = palette.find_nearest(codes).repeat(lengths).reshape(spool.shape)
            if previous is None:
                file.writelines(_encode_header(frame, palette.colours))
            patch, corner = (frame, (0, 0)) if previous is None else _compute_delta(previous, frame)
            pause = _FINAL_PAUSE_MS * (index == len(spool) - 1)
            options: dict[str, int] = {} if previous is None else {"transparency": _UNCHANGED}
            file.writelines(
                GifImagePlugin.getdata(
                    Image.fromarray(patch), corner, duration=duration + pause, disposal=1, **options
                )
            )
            previous = frame
        file.write(b";")  # The GIF trailer.


class _FrameSpool:
    """Run-length encoded frames, buffered in a file until the palette is known."""

    def __init__(self, frames: Iterable[Array], file: IO[bytes]) -> None:
        self._file = file
        self._offsets = [0]
        shapes = set()
        for frame in frames:
            shapes.add(frame.shape[:2])
            codes = np.asarray(Image.fromarray(frame).convert("RGBX")).view("<u4").ravel()
            starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
            runs = np.array(
                [codes[starts] & 0xFFFFFF, np.diff(starts, append=len(codes))], np.int32
            )
            file.write(zlib.compress(runs.tobytes(), 1))
            self._offsets.append(file.tell())
        if len(shapes) != 1:
            raise ValueError(
                f"frames must be at least one image, all of one size, not {shapes or None}"
            )
        (self.shape,) = shapes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read_runs(self, index: int) -> Array:
        """Return frame `index` as int32 (2, runs): each run's colour as 0xBBGGRR, and length."""
        self._file.seek(self._offsets[index])
        packed = self._file.read(self._offsets[index + 1] - self._offsets[index])
        return np.frombuffer(zlib.decompress(packed), np.int32).reshape(2, -1)


def _encode_header(frame: Array, colours: Array) -> list[bytes]:
    image = Image.fromarray(frame)
    image.putpalette(colours.tobytes().ljust(3 * 256, b"\0"))
    return GifImagePlugin.getheader(image, info={"loop": 0, "optimize": False})[0]


def _compute_delta(previous: Array, frame: Array) -> tuple[Array, tuple[int, int]]:
    """Return the smallest patch that holds every changed pixel, and its (left, top)."""
    changed = frame != previous
    left, top, right, bottom = Image.fromarray(changed).getbbox() or (0, 0, 1, 1)
    box = np.s_[top:bottom, left:right]
    return np.where(changed[box], frame[box], np.uint8(_UNCHANGED)), (left, top)


def _unpack_rgb(codes: Array) -> Array:
    return np.asarray((codes[:, np.newaxis] >> np.array([0, 8, 16])) & 0xFF, np.uint8)


def _choose_colours(spool: _FrameSpool) -> Array:
    """Return the uint8 palette: scale shades and frequent colours exactly, the rest quantized."""
    sampled = np.unique(np.linspace(0, len(spool) - 1, _SAMPLED_FRAME_COUNT).astype(int))
    codes, lengths = np.concatenate([spool.read_runs(index) for index in sampled], axis=1)
    codes, indices = np.unique(codes, return_inverse=True)
    by_frequency = _unpack_rgb(
        codes[np.argsort(-np.bincount(indices, lengths), kind="stable")]
    ).tolist()
    # Put `SHADES` first: one that only a colour bar shows is rare, but dropping it bands the bar.
    colours = np.array(
        sorted(by_frequency, key=lambda colour: tuple(colour) not in SHADES), np.uint8
    )
    if len(colours) <= _MAX_COLOURS:
        return colours
    others = Image.fromarray(colours[np.newaxis, _EXACT_COLOUR_COUNT:])
    quantized = others.quantize(
        _MAX_COLOURS - _EXACT_COLOUR_COUNT, Image.Quantize.MAXCOVERAGE
    ).getpalette()
    parts = [colours[:_EXACT_COLOUR_COUNT], np.array(quantized, np.uint8).reshape(-1, 3)]
    return np.unique(np.concatenate(parts), axis=0)


class _Palette:
    """An exact nearest-colour search. Pillow's is approximate, and maps white to grey."""

    def __init__(self, colours: Array) -> None:
        self.colours = colours
        self._lookup = np.zeros(2**24, np.uint8)  # Palette index + 1 by code; 0 if not cached.

    def find_nearest(self, codes: Array) -> Array:
        """Return the uint8 index in `colours` for each of `codes`, which are 0xBBGGRR."""
        uncached = np.unique(codes[self._lookup[codes] == 0])
        colours, queries = self.colours.astype(np.float32), _unpack_rgb(uncached).astype(np.float32)
        distances = (colours**2).sum(axis=1) - 2 * queries @ colours.T
        self._lookup[uncached] = distances.argmin(axis=1) + 1
        return np.asarray(self._lookup[codes] - 1)
