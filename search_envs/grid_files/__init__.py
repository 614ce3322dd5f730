"""Parsers for grids of numbers in arrays and CSV tables, shared by `config.maps` and `geo`."""
