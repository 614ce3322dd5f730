"""Evaluation, its statistics and files, and the measurements in the manual."""
