"""Rendering of a `Scene` as an image, text, a GIF or a window."""
