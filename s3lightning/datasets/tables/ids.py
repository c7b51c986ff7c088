"""The ids of nodes: which column holds them, and finding the node that an edge names."""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from s3lightning.datasets.tables import names
from s3lightning.datasets.tables.table import Table, as_text, is_text
from s3lightning.errors import InputError

_NUMBER = r"^-?\d+(\.0*|(\.\d+)?[eE]\+?\d+)?$"
_LIKELY_COLUMNS = 30


class NodeIds:
    """The ids of a graph's nodes, in order. They are distinct texts."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts

    def __len__(self) -> int:
        return len(self.texts)

    @classmethod
    def of(cls, nodes: Table, key: str) -> "NodeIds":
        """The ids in a column, which must be filled and distinct."""
        ids = cls(nodes.text(key))
        if not len(ids):
            raise InputError(f"{nodes.name} has no rows. Add one for each node.")
        fix = "Give the node one, or remove the row."
        nodes.refuse(pc.equal(ids.texts, ""), key, f"is not an id. {fix}")
        first = ids.find(ids.texts)
        if (repeated := first != np.arange(len(ids))).any():
            row = nodes.row_number(first[repeated][0])
            nodes.refuse(repeated, key, f"is also the id of row {row}. Keep one row per node.")
        return ids

    def find(self, cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The position of the node that each cell names, or -1; int32.

        ``7``, ``007``, ``7.0`` and ``7e0`` name the same node, unless several of them are ids.
        """
        if self._by_integer is not None and (integers := _integers(cells)) is not None:
            low, positions = self._by_integer
            chunks = integers.chunks if isinstance(integers, pa.ChunkedArray) else [integers]
            found = [positions.take(chunk.to_numpy() - (low - 1), mode="clip") for chunk in chunks]
            return np.concatenate([positions[:0], *found])
        texts = as_text(cells)
        nodes = np.array(pc.index_in(texts, self.texts).fill_null(-1))
        if len(missed := np.flatnonzero(nodes < 0)):
            values = pd.Series(_whole_numbers(self.texts)).dropna().drop_duplicates(keep=False)
            matches = pd.Index(values).get_indexer(_whole_numbers(texts.take(missed)))
            nodes[missed] = np.append(values.index, -1)[matches]
        return nodes

    def with_those_in(self, ends: list[pa.ChunkedArray]) -> "NodeIds":
        """These ids, followed by the others that edges name, shorter ones first."""
        distinct = [cells.unique() for cells in ends]
        unknown = [as_text(cells.filter(self.find(cells) < 0)) for cells in distinct]
        texts = pa.concat_arrays(unknown)
        values = _whole_numbers(texts)
        is_float = np.array(pc.match_substring_regex(texts, "[.eE]")) & ~np.isnan(values)
        texts = pc.replace_with_mask(texts, is_float, as_text(pa.array(values[is_float]))).unique()
        texts = texts.filter(pc.not_equal(texts, ""))
        order = pa.table({"length": pc.binary_length(texts), "id": texts})
        texts = order.sort_by([("length", "ascending"), ("id", "ascending")])["id"]
        return NodeIds(pa.concat_arrays([self.texts, *texts.chunks]))

    @cached_property
    def _by_integer(self) -> tuple[int, np.ndarray] | None:
        """For ids that are nearly consecutive numbers, the least one and a look-up table."""
        cast = _integers(self.texts) if len(self) else None
        if cast is None or not as_text(cast).equals(self.texts):
            return None
        integers = cast.to_numpy()
        low, high = int(integers.min()), int(integers.max())
        if high - low > 16 * len(self) or max(-low, high) > 2**61:
            return None
        positions = np.full(high - low + 3, -1, np.int32)  # Both ends are for any other number.
        positions[integers[::-1] - (low - 1)] = np.arange(len(self))[::-1]
        return low, positions


def settle_header(nodes: Table, named: pa.Array) -> None:
    """Take an unrecognised first row as the header, unless it starts with a node's id."""
    if not nodes.has_header and len(nodes):
        first = as_text(next(iter(nodes.cells.values()))[:1])
        if NodeIds(named).find(first)[0] < 0 and _integers(first) is None:
            nodes.use_first_row_as_header()


def id_column(nodes: Table, named: pa.Array) -> str:
    """The column of ids: by its name, or else the one that has most of the ``named`` nodes.

    It is settled here whether the first row is a node.
    """
    settle_header(nodes, named)
    if (key := names.id_column(nodes.cells, nodes.options)) is not None:
        return key
    shares = {}
    for key in list(nodes.cells)[:_LIKELY_COLUMNS] if nodes.options.id == "id" else ():
        try:
            ids = NodeIds.of(nodes, key)
        except InputError:
            continue
        shares[key] = (ids.find(named) >= 0).sum() / max(len(named), 1)
    best = [key for key, share in shares.items() if share > 0.5 and share == max(shares.values())]
    if not best:
        return nodes.key(str(nodes.options.id), "id")
    if not all(nodes.text(key).equals(nodes.text(best[0])) for key in best):
        raise InputError(
            f"{nodes.name} has no column 'id', and the edges could refer to any of {best}. Set "
            "--data.tables.id to the right one."
        )
    return next((key for key in best if key != names.ROW_NAMES), best[0])


def given_ids(nodes: Table, key: str) -> np.ndarray | None:
    """The ids in their own type, if the table has types, lists every node and can be printed."""
    cells = nodes.cells[key]
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    is_plain = is_text(cells) or pa.types.is_primitive(cells.type)
    return cells.to_numpy() if nodes.is_typed and is_plain and not cells.null_count else None


def _integers(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray | None:
    if cells.null_count or not (is_text(cells) or pa.types.is_integer(cells.type)):
        return None
    try:
        cells[:100].cast(pa.int64())  # A cast that fails is slow.
        return cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _whole_numbers(texts: pa.Array) -> np.ndarray:
    """The value of each text that is a whole number which float64 holds exactly, else NaN."""
    numbers = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None).cast(pa.float64())
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where((abs(values) < 2**53) & (values == np.floor(values)), values, np.nan)
