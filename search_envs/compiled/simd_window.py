"""A 9×9 window of a grid as one SIMD vector, which can be stored rotated.

The lanes are grouped by eight, the width of AVX2: the nine rows without the last column, then that
column without its last cell, then that cell. Scalar code adds 50% to a step of UncertainSearch-v0.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from search_envs.compiled.simd import (
    FloatVectorType,
    define_intrinsic,
    emit_shuffle,
    emit_vector_pointer,
    make_range_mask,
)

WINDOW_SIDE, _RUN = 9, 8
_WINDOW_TYPE = FloatVectorType(128)
_CELLS = np.arange(WINDOW_SIDE * WINDOW_SIDE).reshape(WINDOW_SIDE, WINDOW_SIDE)
_LANE_CELLS = [*_CELLS[:, :_RUN].flat, *_CELLS[:, _RUN]]
"""The row-major index of the cell that each lane holds."""
_INDEX, _WORD = ir.IntType(32), ir.IntType(64)


@define_intrinsic
def load_window(_: Any, plane: Any, corner: Any, stride: Any, last: Any) -> Any:
    """Load a window from a flat float32 array.

    Args:
        plane: The grid, in row-major order.
        corner: The index of the window's top left cell, which may be out of range.
        stride: The distance between rows.
        last: Each row's start index is clamped to `[0, last]`.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, start, step, limit = values
        runs, ends = [], []
        for row in range(WINDOW_SIDE):
            sign, bound = ("<", _WORD(0)) if row <= WINDOW_SIDE // 2 else (">", limit)
            first = builder.select(builder.icmp_signed(sign, start, bound), bound, start)
            runs.append(
                builder.load(
                    emit_vector_pointer(context, builder, plane, array, first, _RUN), align=4
                )
            )
            end = emit_vector_pointer(
                context, builder, plane, array, builder.add(first, _WORD(_RUN)), 1
            )
            ends.append(builder.extract_element(builder.load(end, align=4), _INDEX(0)))
            start = builder.add(start, step)
        for numbers in (ends[:_RUN], ends[_RUN:] * _RUN):
            runs.append(runs[0].type(None))
            for lane, number in enumerate(numbers):
                runs[-1] = builder.insert_element(runs[-1], number, _INDEX(lane))
        while len(runs) > 1:
            runs += runs[-1:] * (len(runs) % 2)
            pairs = zip(runs[::2], runs[1::2], strict=True)
            runs = [emit_shuffle(builder, range(2 * a.type.count), a, b) for a, b in pairs]
        return runs[0]

    return _WINDOW_TYPE(plane, types.intp, types.intp, types.intp), emit_code


mask_columns = make_range_mask(np.resize(_LANE_CELLS, _WINDOW_TYPE.width) % WINDOW_SIDE)
"""A function of `(low, high)`: a window that is 1 where `low <= column < high`, else 0."""


def _transpose_block(builder: Any, rows: list[Any]) -> list[Any]:
    """Transpose eight 8-lane vectors. Only the last round has slow, lane-crossing shuffles."""
    for gap, order in (
        (2, [0, 8, 1, 9, 4, 12, 5, 13]),
        (1, [0, 8, 1, 9, 4, 12, 5, 13]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11]),
    ):
        rows, shift = list(rows), 4 if gap == 4 else 2
        for first in (index for index in range(_RUN) if not index & gap):
            pair = rows[first], rows[first + gap]
            rows[first] = emit_shuffle(builder, order, *pair)
            rows[first + gap] = emit_shuffle(builder, [lane + shift for lane in order], *pair)
    return rows


@define_intrinsic
def store_rotated(_: Any, array: Any, start: Any, window: Any, turns: Any) -> Any:
    """Assign `np.rot90(window, turns).ravel()` to `array[start : start + 81]`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def select_cells(cells: Any) -> Any:
            return emit_shuffle(builder, [_LANE_CELLS.index(cell) for cell in cells], values[2])

        def store_run(offset: int, run: Any) -> None:
            first, size = builder.add(values[1], _WORD(offset)), run.type.count
            builder.store(
                run, emit_vector_pointer(context, builder, array, values[0], first, size), align=4
            )

        for rotation in range(4):
            with builder.if_then(builder.icmp_signed("==", values[3], _WORD(rotation))):
                first, remainder = (0, _RUN) if rotation < 2 else (1, 0)
                rotated, rows = (
                    np.rot90(_CELLS, rotation),
                    _CELLS[:_RUN, :_RUN][:: 1 if rotation < 2 else -1],
                )
                columns = (
                    _transpose_block(builder, list(map(select_cells, rows))) if rotation % 2 else []
                )
                for line, cells in enumerate(rotated):
                    run, column = cells[first:][:_RUN], cells[0] % WINDOW_SIDE
                    is_transposed = rotation % 2 and column < _RUN
                    store_run(
                        line * WINDOW_SIDE + first,
                        columns[column] if is_transposed else select_cells(run),
                    )
                    store_run(line * WINDOW_SIDE + remainder, select_cells([cells[remainder]]))

    return types.void(array, types.intp, window, types.intp), emit_code
