"""Helpers for arrays, files and imports that every layer uses."""
