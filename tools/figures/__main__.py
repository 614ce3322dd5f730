"""Draws the manual's pictures again: `python -m tools.figures [NAME...]`."""

import argparse

from tools.figures.catalog import IMAGE_DIRECTORY, WRITERS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=WRITERS, metavar="NAME", help="a file name; by default all"
    )
    for name in parser.parse_args().names or WRITERS:
        WRITERS[name](IMAGE_DIRECTORY / name)
        print(f"Wrote {IMAGE_DIRECTORY / name}")
