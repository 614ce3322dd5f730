"""Versioned files, and output paths that overwrite nothing."""
