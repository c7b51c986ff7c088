"""Telling by their names which arrays are a graph's edges, features, labels and split."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from s3lightning.datasets.convert import checked_csr, to_array, to_matrix
from s3lightning.datasets.dataset import ARRAY
from s3lightning.datasets.problems import Problems
from s3lightning.datasets.raw import RawGraph
from s3lightning.datasets.splits import SPLIT_NAMES, SPLIT_WORDS, words_of
from s3lightning.errors import InputError
from s3lightning.features import ArrayColumn

# Of each row of patterns, the first that matches wins. Underscores and letter case do not count.
_EDGES = "edgeindex", "edges|edgelist"
_WEIGHTS = ("edgeweights?",)
_EDGE_FEATURES = "edgeattr", "edge(feat|feature|attr|attribute)s?"
_FEATURES = "x", "(node)?(feat|feature|attr|attribute)s?"
_LABELS = "y", "(node)?labels?"
_IDS = ("nodeids?",)
_SPLIT = ("splits?(idx)?",)
_AFFIX = "(masks?|idxs?|index|indices|nids?|nodes|set|split|is)?"

_CSR_PARTS = ("data", "indices", "indptr", "shape")
_HINTS = {"split", "fold", "mask", "role", "set", "subset", "holdout", "held", "eval"} | SPLIT_NAMES
_BOOKKEEPING = "edge.*|batch|ptr|nid|eid|nodetype"


def read_arrays(values: Mapping[str, Any], is_data: bool = False) -> RawGraph:
    """Read a graph from named arrays, and record what went unread.

    Args:
        values: The arrays. Each is looked up only if it is needed.
        is_data: Whether they are a PyG ``Data``'s, which a model's steps read too. Its edges must
            have PyG's name, and beside a ``train_mask`` so must the rest of the split.
    """
    if not is_data and any(key.count("/") == 3 and "edge" in key.lower() for key in values):
        return _read_prefixed(values)
    keys = _Keys(values)
    return _read_nodes(keys, _read_edges(keys, is_data), is_data)


def read_hetero(data: Any) -> RawGraph:
    """Read a PyG ``HeteroData``, sharing its memory."""
    stores = {
        name: {key: value for key, value in store.items() if value is not None}
        for name, store in (*data.node_items(), *data.edge_items())
    }
    raw = _read_typed({name: own for name, own in stores.items() if own}, is_data=True)
    raw.data = data
    return raw


def _read_prefixed(values: Mapping[str, Any]) -> RawGraph:
    """Arrays under ``TYPE/key`` and ``SOURCE/RELATION/TARGET/key``."""
    stores: dict[Any, dict[str, Any]] = {}
    others = [key for key in values if key.count("/") not in (1, 3)]
    for key in values:
        if key not in others:
            *owner, name = key.split("/")
            stores.setdefault(owner[0] if len(owner) == 1 else tuple(owner), {})[name] = values[key]
    raw = _read_typed(stores, is_data=False)
    raw.notes += [f"Not read: {', '.join(sorted(others))}."] if others else []
    return raw


def _read_typed(stores: Mapping[Any, Mapping[str, Any]], is_data: bool) -> RawGraph:
    """From the arrays of each type, under its name, and of each relation, under its three."""
    raw, problems = RawGraph(), Problems()
    for name, values in stores.items():
        keys, title = _Keys(values), name if isinstance(name, str) else ".".join(name)
        with problems.noting(f"In {title}, "):
            if isinstance(name, str):
                own = raw.types[name] = _read_nodes(keys, RawGraph(), is_data)
                if own.num_nodes is None and own.x is None and own.y is None:
                    own.num_nodes = _length_of_ids(values)
            else:
                own = raw.relations[name] = _read_edges(keys, is_data)
                own.notes += [f"Not read: {', '.join(keys.unread)}."] if keys.unread else []
            own.notes = [f"{title}: {note}" for note in own.notes]
    problems.report()
    return raw


def _length_of_ids(values: Mapping[str, Any]) -> int | None:
    return next((len(own) for key, own in values.items() if _fits(_IDS[0], key)), None)


def _read_nodes(keys: "_Keys", raw: RawGraph, is_data: bool) -> RawGraph:
    values = keys.values
    if key := keys.take("numnodes"):
        raw.num_nodes = int(keys.array(key).item())
    if key := keys.take(*_LABELS):
        raw.y = keys.array(key)
    if key := keys.take(*_FEATURES):
        raw.x, raw.features_key = to_matrix(key, values[key]), key
    else:
        raw.x = keys.take_csr(*_FEATURES)
    raw.splits = _read_splits(keys, usual_names=is_data and "train_mask" in values)
    rows = (array.shape[0] for array in (raw.x, raw.y) if array is not None and array.ndim)
    num_nodes = next(rows, raw.num_nodes)
    raw.node_ids = _read_ids(keys, num_nodes)

    candidates = [key for key in keys.unread if not _fits(_BOOKKEEPING, key)]
    if not raw.splits:
        raw.possible_splits = [k for k in candidates if _may_be_split(k, keys.peek(k), num_nodes)]
    if raw.x is None:
        raw.possible_features = [k for k in candidates if _may_be_x(k, keys.peek(k), num_nodes)]
    if keys.unread:
        raw.notes.append(f"Not read: {', '.join(keys.unread)}.")
    return raw


def _fits(pattern: str, key: str) -> bool:
    return re.fullmatch(pattern, key.replace("_", "").lower()) is not None


class _Keys:
    """The names of the arrays, with those that are still unread."""

    def __init__(self, values: Mapping[str, Any]):
        self.values, self.unread = values, sorted(values)

    def find(self, *patterns: str) -> str | None:
        """The only key that fits the first pattern that any fits; ``x`` beats ``X``."""
        for pattern in patterns:
            found = [key for key in self.unread if _fits(pattern, key)]
            found = [key for key in found if key.islower()] or found
            if len(found) == 1:
                return found[0]
        return None

    def take(self, *patterns: str) -> str | None:
        if key := self.find(*patterns):
            self.unread.remove(key)
        return key

    def take_csr(self, *patterns: str) -> Any:
        """A sparse matrix that was saved in parts, such as ``x_data`` and ``x_indices``."""
        for pattern in patterns:
            parts = {part: self.take(f"({pattern})(matrix.)?{part}") for part in _CSR_PARTS}
            if all(parts.values()):
                return checked_csr(*(self.array(key) for key in parts.values() if key))
            if found := [key for key in parts.values() if key]:
                raise InputError(f"of a sparse matrix there are only {found}. Save {_CSR_PARTS}.")
        return None

    def array(self, key: str) -> np.ndarray:
        return to_array(key, self.values[key])

    def peek(self, key: str) -> Any:
        """Something with a shape, or None if it is a pickled object or ragged."""
        with suppress(ValueError, TypeError, RuntimeError):
            value = self.values[key]
            value = value if hasattr(value, "shape") else np.asarray(value)
            is_bytes = isinstance(value, np.ndarray) and value.dtype.kind == "S"
            return np.char.decode(value) if is_bytes else value
        return None


def _read_edges(keys: _Keys, is_data: bool) -> RawGraph:
    if key := keys.take(*_EDGES[: 1 if is_data else None]):
        edges = keys.array(key)
        are_pairs = "index" not in key.lower() and edges.shape[1:] == (2,)
        raw = RawGraph(edges.T if are_pairs else edges)
    elif (matrix := keys.take_csr("adj")) is not None:
        listed = matrix.tocoo()
        raw = RawGraph(np.stack(listed.coords), None if (listed.data == 1).all() else listed.data)
        raw.num_nodes = matrix.shape[0]
    else:
        raise InputError(
            f"there is no edge_index, only {keys.unread}. Add the edges under that name, as "
            "integers of shape [2, num_edges]."
        )
    if key := keys.take(*_WEIGHTS):
        raw.edge_weight = keys.array(key)
    if key := keys.find(*_EDGE_FEATURES):
        with suppress(ValueError):  # It stays unread, and few models need it.
            raw.edge_columns = {ARRAY: ArrayColumn(key, to_matrix(key, keys.values[key]))}
            keys.unread.remove(key)
    return raw


def _read_splits(keys: _Keys, usual_names: bool = False) -> dict[str, np.ndarray]:
    """From a key for each split, or from one that holds a dictionary of them or a word a node."""
    splits = {}
    for split, words in SPLIT_WORDS.items():
        word = f"({'|'.join(words)})"
        usual = f"{split}mask", f"{word}mask", f"{word}idx"
        if key := keys.take(*usual, *([] if usual_names else [_AFFIX + word + _AFFIX])):
            splits[split] = keys.array(key)
    if splits or not (key := keys.find(*_SPLIT)) or (value := keys.peek(key)) is None:
        return splits
    if isinstance(keys.values[key], dict):
        splits = _read_splits(_Keys({str(k): v for k, v in keys.values[key].items()}))
    elif (found := _words(value)) and found <= {"", *SPLIT_NAMES}:
        masks = {s: np.isin(np.char.lower(value), words) for s, words in SPLIT_WORDS.items()}
        splits = {split: mask for split, mask in masks.items() if mask.any()}
    if splits:
        keys.unread.remove(key)
    return splits


def _read_ids(keys: _Keys, num_nodes: int | None) -> list[str] | None:
    """Ids that tell nodes apart, unless they only repeat each node's position."""
    key = keys.find(*_IDS)
    if key is None or (value := keys.peek(key)) is None or tuple(value.shape) != (num_nodes,):
        return None
    ids = list(map(str, value.tolist()))
    if len(set(ids)) < len(ids):
        return None
    keys.unread.remove(key)
    return None if all(id_ == str(number) for number, id_ in enumerate(ids)) else ids


def _may_be_split(key: str, value: Any, num_nodes: int | None) -> bool:
    """By its name; or as a mask, as words, or as a list of some of the nodes."""
    if value is not None and not value.ndim and value.dtype != object:
        return False
    in_name = {word.removesuffix("s") for word in words_of(key)}
    if in_name & _HINTS or _words(value) & SPLIT_NAMES:
        return True
    if value is None or num_nodes is None or key.endswith(_CSR_PARTS):
        return False
    if num_nodes in value.shape:
        return "bool" in str(value.dtype)
    if "int" not in str(value.dtype) or value.ndim != 1 or not 1 < len(value) < num_nodes:
        return False
    return len(set(value.tolist()).intersection(range(num_nodes))) == len(value)


def _may_be_x(key: str, value: Any, num_nodes: int | None) -> bool:
    """By its name, or as numbers for each node."""
    if value is None or not value.ndim:
        return "feat" in key.lower() and (value is None or value.dtype == object)
    is_numeric = re.search("int|float|bool", str(value.dtype)) is not None
    return key.endswith("indptr") or (is_numeric and num_nodes in value.shape)


def _words(value: Any) -> set[str]:
    """The distinct texts in an array, in lower case."""
    is_text = isinstance(value, np.ndarray) and value.dtype.kind == "U"
    return {word.lower() for word in np.unique(value).tolist()} if is_text else set()
