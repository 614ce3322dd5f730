"""Decoders for videos and vector figures that share no code with their writers."""

import io
import math

import imageio_ffmpeg
import numpy as np
import pypdfium2
import resvg_py
from PIL import Image
from scipy.ndimage import uniform_filter


def read_mp4(path):
    """Return the metadata and the RGB frames of a video, from the ffmpeg executable."""
    reader = imageio_ffmpeg.read_frames(str(path))
    metadata = next(reader)
    width, height = metadata["size"]
    return metadata, [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def rasterize_figure(path):
    """Return an SVG or a PDF as an RGB array at 96 pixels per inch, after checking it is vector."""
    if path.suffix.lower() == ".svg":
        assert "<image" not in path.read_text(encoding="utf-8")
        image = Image.open(io.BytesIO(resvg_py.svg_to_bytes(svg_path=str(path), dpi=96)))
    else:
        with pypdfium2.PdfDocument(path.read_bytes()) as document:
            (page,) = document
            assert not list(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
            # PDFium rounds the size up, so the scale must not exceed 4/3.
            image = page.render(scale=math.nextafter(4 / 3, 0)).to_pil().copy()
    return np.array(image.convert("RGB"))


def compute_local_error(first, second):
    """Return the absolute difference of two RGB arrays, after a blur that hides antialiasing."""
    return np.abs(uniform_filter(first.astype(np.float32) - second, (5, 5, 1))).max(axis=2)
