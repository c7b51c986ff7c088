"""Checking the user's split into training, validation and test nodes, or drawing one."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from s3lightning.datasets.hashing import hash_ids, scrambled
from s3lightning.datasets.labels import Labels
from s3lightning.errors import InputError

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}
SPLIT_NAMES = {word for words in SPLIT_WORDS.values() for word in words}
_TARGET_STRATA = 10

Masks = dict[str, np.ndarray]


def given_masks(given: Mapping[str, np.ndarray], num_nodes: int, index: int | None) -> Masks:
    """Check the user's split, and make a mask for each of ``SPLITS``.

    Args:
        given: Masks or lists of nodes, by split. A split that is left out has no nodes.
        num_nodes: The number of nodes.
        index: Which to take where there are several masks, or several lists, for a split.
    """
    masks = {}
    for split, nodes in given.items():
        name = f"{split}_mask"
        masks[split] = _mask(name, _chosen(name, nodes, num_nodes, index), num_nodes)
    for first, second in combinations(masks, 2):
        both = masks[first] & masks[second]
        if both.any():
            raise InputError(
                f"{first}_mask and {second}_mask overlap in {both.sum()} nodes, starting with "
                f"node {both.argmax()}. Put each node in one split at most."
            )
    return {split: masks.get(split, np.zeros(num_nodes, bool)) for split in SPLITS}


def words_of(name: str) -> set[str]:
    """The words of a name in snake case or camel case, in lower case."""
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}


def names_split(name: str) -> bool:
    """Whether a name has a word such as train, valid or test."""
    return bool(words_of(name) & SPLIT_NAMES)


def has_several(nodes: object) -> bool:
    """Whether these are several masks or lists, rather than one."""
    return len(shape := getattr(nodes, "shape", ())) == 2 and 1 not in shape


def require_labelled(masks: Masks, labelled: np.ndarray) -> None:
    """Refuse a split that has a node without a label."""
    for split, mask in masks.items():
        if (unlabelled := mask & ~labelled).any():
            raise InputError(
                f"node {unlabelled.argmax()} is in {split}_mask but has no label. Label it, or "
                "take it out of the mask."
            )


def drawn_masks(labels: Labels, ids: Sequence[str] | None, seed: int) -> Masks:
    """Divide the labelled nodes 60/20/20, and each class as nearly so as its size allows.

    Nodes are ranked by a hash of the seed and their id, or else their position. So the order of
    rows with ids plays no part, and no generator with the same seed gives the same ranks.
    """
    nodes = np.flatnonzero(labels.labelled)
    ranks = scrambled(nodes if ids is None else hash_ids(ids)[nodes], f"split {seed}")
    strata = _strata(labels.y[nodes], labels.task) if len(nodes) else nodes
    quotas = _quotas(np.bincount(strata))
    places = np.full(len(labels.y), -1)
    in_turn = np.tile(np.arange(len(SPLITS)), len(quotas))
    places[nodes[np.lexsort([ranks, strata])]] = in_turn.repeat(quotas.ravel())
    return {split: places == place for place, split in enumerate(SPLITS)}


def _strata(y: np.ndarray, task: str) -> np.ndarray:
    """A node's class, its rarest label, or the quantile of its first target."""
    if task == "classification":
        return y
    if task == "regression":
        count = max(1, min(_TARGET_STRATA, len(y) // 5))
        return np.quantile(y[:, 0], np.arange(1, count) / count).searchsorted(y[:, 0])
    rarest_first = (y == 1)[:, y.sum(axis=0).argsort(kind="stable")]
    return np.where(rarest_first.any(axis=1), rarest_first.argmax(axis=1), y.shape[1])


def _quotas(sizes: np.ndarray) -> np.ndarray:
    """How many nodes of each stratum go to each split, ``[num_strata, 3]``.

    Training gets a stratum's first node, and the others one each once it has three.
    """
    fifth = np.maximum(sizes // 5, sizes >= 3)
    quotas = np.column_stack([sizes - 2 * fifth, fifth, fifth])
    lacking = max(0, round(sizes.sum() / 5) - fifth.sum())
    neediest = np.argsort(5 * fifth - sizes, kind="stable")
    for split in 1, 2:
        givers = neediest[quotas[neediest, 0] > 1][:lacking]
        quotas[givers, 0] -= 1
        quotas[givers, split] += 1
    return quotas


def _chosen(name: str, given: np.ndarray, num_nodes: int, index: int | None) -> np.ndarray:
    """One of ``[num_nodes, K]`` or ``[K, num_nodes]`` masks, or of ``[K, length]`` lists."""
    if not has_several(given):
        return given.ravel() if given.ndim == 2 else given
    choices = given.T if len(given) == num_nodes else given
    if index is None or index >= len(choices):
        raise InputError(
            f"{name} holds {len(choices)} splits. To choose one, set --data.split_index to a "
            f"number from 0 to {len(choices) - 1}."
        )
    return choices[index]


def _mask(name: str, given: np.ndarray, num_nodes: int) -> np.ndarray:
    if given.ndim != 1 or (given.dtype == bool and len(given) != num_nodes):
        raise InputError(
            f"{name} has shape {list(given.shape)}, but there are {num_nodes} nodes. Give one "
            "true or false for each."
        )
    if len(given) == num_nodes and ((given == 0) | (given == 1)).all():
        mask = given.astype(bool)
    else:
        known = (given >= 0) & (given < num_nodes) & (given == np.floor(given))
        if not known.all():
            raise InputError(
                f"{name} lists node {given[known.argmin()]}, but the nodes are numbered 0 to "
                f"{num_nodes - 1}. Give a list of those numbers, or a boolean mask."
            )
        counts = np.bincount(given.astype(np.int64), minlength=num_nodes)
        if counts.max() > 1:
            raise InputError(
                f"{name} is neither a mask of length {num_nodes} nor a list of distinct nodes: it "
                f"has {len(given)} entries and repeats {counts.argmax()}. Give one or the other."
            )
        mask = counts > 0
    if not mask.any():
        raise InputError(f"{name} selects no node. Add nodes to it, or leave it out.")
    return mask
