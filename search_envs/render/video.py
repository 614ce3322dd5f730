"""Writing frames as an MP4 video. It needs the "video" extra."""

import itertools
import os
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from search_envs.render.gif import validate_fps
from search_envs.utils.arrays import Array
from search_envs.utils.files import open_atomic_path

try:
    import av
    from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'an MP4 needs the "video" extra: in the checkout, run pip install ".[video]"', name="av"
    ) from error

_ENCODER_OPTIONS = {"crf": "18", "preset": "veryfast", "tune": "animation"}
_CONTAINER_OPTIONS = {"movflags": "+faststart"}  # A browser can then play it while it loads.


def write_mp4(path: str | os.PathLike[str], frames: Iterable[Array], fps: float) -> None:
    """Write an H.264 video in yuv420p, which browsers and presentation software play.

    Frames are encoded as they arrive, so memory does not grow with their number.

    Args:
        path: The output file, which is replaced atomically.
        frames: uint8 RGB arrays of (height, width, 3), all of one size. An odd side is extended by
            one pixel, as yuv420p requires.
        fps: Frames per second, from 0.1 to 50.

    Raises:
        ValueError: If `fps` is out of range, or the frames are none or differ in size.
    """
    rate = Fraction(validate_fps("fps", fps)).limit_denominator(1001)
    remaining = iter(frames)
    if (first := next(remaining, None)) is None:
        raise ValueError("frames must be at least one image, all of one size, not None")
    height, width = first.shape[:2]
    padding = [(0, height % 2), (0, width % 2), (0, 0)]
    with (
        open_atomic_path(path) as temporary_path,
        av.open(temporary_path, "w", "mp4", container_options=_CONTAINER_OPTIONS) as container,
    ):
        stream = container.add_stream("libx264", rate, _ENCODER_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        codec = stream.cctx
        codec.height, codec.width = height + height % 2, width + width % 2
        codec.pix_fmt = "yuv420p"
        # Without these tags, a player guesses the colour matrix from the resolution.
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.IEC61966_2_1
        for frame in itertools.chain([first], remaining):
            if frame.shape != first.shape:
                raise ValueError(
                    f"frames must be all of one size, not {first.shape} and {frame.shape}"
                )
            image = av.VideoFrame.from_ndarray(np.pad(frame, padding, "edge"), "rgb24")
            converted = image.reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            container.mux(stream.encode(converted))
        container.mux(stream.encode(None))
