"""Cutting a column out of a block of packed records, with no Python for each value."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


class Block:
    def __init__(self, data: bytes | bytearray, starts: Any) -> None:
        """`starts` is an array("i") of the place at which each record begins."""
        self.count, self._buffer = len(starts), pa.py_buffer(data)
        self.octets = pa.Array.from_buffers(pa.uint8(), len(data), [None, self._buffer])
        self.starts = pa.Array.from_buffers(pa.int32(), self.count, [None, pa.py_buffer(starts)])
        places = pa.arange(0, 2 * self.count)
        self._alternating = pc.add(pc.shift_right(places, 1), pc.multiply(pc.bit_wise_and(places, 1), self.count))
        self._evens = pa.arange(0, 2 * self.count, 2)

    def cut(self, begin: pa.Array, end: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
        """The bytes between two places in each record."""
        if pc.max(end).as_py() > len(self.octets) or pc.any(pc.less(end, begin)).as_py():
            raise ValueError("A value lies outside its block.")
        # Seen as one array, the block holds a value, a gap, a value, and so on.
        offsets = pa.concat_arrays([begin, end]).take(self._alternating).buffers()[1]
        both = pa.Array.from_buffers(pa.binary(), 2 * self.count - 1, [None, offsets, self._buffer])
        return both.take(self._evens if nulls is None else pc.if_else(nulls, None, self._evens))


def plus(places: pa.Array, number: int) -> pa.Array:
    return pc.add(places, pa.scalar(number, pa.int32()))
