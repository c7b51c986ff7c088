"""Making a dataset's features from its columns, with a new encoder or with a checkpoint's."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from s3lightning.datasets.dataset import ARRAY, NodeDataset
from s3lightning.datasets.features import from_tensor, stand_in_features, to_tensor
from s3lightning.datasets.hetero import block_of
from s3lightning.datasets.limits import require_memory
from s3lightning.datasets.notes import with_feature_notes
from s3lightning.datasets.problems import Problems
from s3lightning.errors import InputError
from s3lightning.features import ArrayColumn, Column, Encoder, Matrix, Normalize, fit_encoder
from s3lightning.features.columns import listed
from s3lightning.features.groups import GroupEncoder, Groups
from s3lightning.features.screening import copies_of_label
from s3lightning.graph.listing import spans_of
from s3lightning.memory import is_large


@dataclass(frozen=True)
class Treatment:
    """How features are made.

    Attributes:
        normalize: As for ``load_dataset``.
        inductive: Whether validation and test nodes are kept out of what is fitted.
        encoder: That of a checkpoint, which is then used as it is.
        edge_encoder: The same for its edges, if they had features.
    """

    normalize: Normalize | None = None
    inductive: bool = False
    encoder: Encoder | None = None
    edge_encoder: GroupEncoder | None = None


def as_columns(x: Matrix) -> dict[str, Column]:
    """An array of features as an encoder reads it."""
    return {ARRAY: ArrayColumn(ARRAY, x)}


def with_features(dataset: NodeDataset, treatment: Treatment) -> NodeDataset:
    """Make ``x`` from ``columns``, or from the edges if none of those is of use."""
    dtype = np.dtype(np.float64 if dataset.x.dtype == torch.float64 else np.float32)
    seen = ~dataset.held_out.numpy() if treatment.inductive else None
    types = dataset.graph.listing.types if dataset.predicted_type else {}
    encoder: Encoder
    if isinstance(dataset.columns, Groups) and dataset.columns:
        encoder, x, notes = encode_groups(dataset.columns, treatment, seen, dtype, marked=True)
    else:
        encoder, x, notes = _encode(dataset.columns or {}, treatment, seen, dtype)
    if x is None:
        edge_index = dataset.graph.edge_index.numpy().astype(np.int32)
        x = stand_in_features(edge_index, dataset.num_nodes)
        if types:
            x = np.hstack([x, np.eye(len(types), dtype=x.dtype).repeat([*types.values()], axis=0)])
        columns = as_columns(x)
        dataset = replace(dataset, columns=columns, has_features=False)
        encoder, x, _ = _encode(columns, treatment, None, dtype)
    elif not dataset.has_features:
        notes = []
    elif treatment.encoder is None and dataset.encoder is None:
        _refuse_copies_of_label(dataset, encoder)
    assert x is not None
    features, original = to_tensor(x), copy.copy(dataset.original)
    if original is not None and encoder.normalize in ("rows", "standardize"):
        if not types:
            original.x = original[dataset.features_key] = features
        elif isinstance(encoder, GroupEncoder):
            for name, rows in spans_of(types).items():
                if name in encoder.widths and types[name]:
                    own = block_of(features, encoder, name, rows)
                    is_sparse = getattr(original[name].get("x"), "is_sparse_csr", False)
                    original[name].x = own if is_sparse else own.to_dense().contiguous()
    options = dataset.options | {"inductive": treatment.inductive}
    dataset = replace(dataset, x=features, original=original, encoder=encoder, options=options)
    return with_feature_notes(dataset, notes)


def treated_again(dataset: NodeDataset, treatment: Treatment) -> NodeDataset:
    """Give a loaded graph another treatment, unless it has this one already."""
    normalize = treatment.normalize or dataset.normalize
    if treatment.encoder is not None:
        is_done = treatment.encoder == dataset.encoder
    else:
        is_fair = dataset.options.get("inductive") or not treatment.inductive
        is_done = normalize == dataset.normalize and (is_fair or normalize is None)
    if is_done:
        return dataset
    if dataset.encoder is None or (dataset.columns and not _is_as_encoded(dataset)):
        dataset = replace(dataset, columns=as_columns(from_tensor(dataset.x)))
    elif dataset.columns is None:
        raise InputError(
            "its features have been fitted already, and in another way than is needed now. Give "
            "S3DataModule the source itself, or what load_dataset returns."
        )
    return with_features(dataset, replace(treatment, normalize=normalize))


def encode_groups(
    groups: Groups,
    treatment: Treatment,
    seen: np.ndarray | None,
    dtype: np.dtype,
    marked: bool = False,
) -> tuple[GroupEncoder, Matrix | None, list[str]]:
    """Encode each type's or relation's columns on their own, and join the results.

    Returns:
        The encoder; the features, unless no column is of use; and what was done, in words.
    """
    trained, problems, blocks, notes = treatment.encoder, Problems(), {}, []
    assert trained is None or isinstance(trained, GroupEncoder)
    encoder = trained or GroupEncoder([], treatment.normalize, marked=[*groups.sizes] * marked)
    for name, rows in groups.rows.items():
        columns, own = groups.columns.get(name, {}), encoder.encoders.get(name)
        if not groups.sizes[name] or not (own if trained else columns):
            continue
        title = f"{name}: " if marked or len(groups.sizes) > 1 else ""
        with problems.noting(title):
            if own and not columns:
                wanted = "features" if own.columns == [ARRAY] else listed(own.columns)
                raise InputError(f"the checkpoint was trained with {wanted}. Add the same here.")
            some = None if seen is None else seen[rows]
            own, x, said = _encode(columns, replace(treatment, encoder=own), some, dtype)
            notes += [title + line for line in said]
            if x is not None:
                encoder.encoders[name], blocks[name] = own, x
                if (width := encoder.widths.setdefault(name, x.shape[1])) != x.shape[1]:
                    raise InputError(
                        f"there are {x.shape[1]} features, but the checkpoint was trained with "
                        f"{width}. Give it the same features."
                    )
    problems.report()
    return encoder, encoder.joined(blocks, groups.sizes, dtype) if encoder.widths else None, notes


def _is_as_encoded(dataset: NodeDataset) -> bool:
    """Whether ``x`` is still what the columns give. If the user has changed it, that counts."""
    assert dataset.encoder is not None and dataset.columns is not None
    x = from_tensor(dataset.x)
    encoded = dataset.encoder.encode(dataset.columns, x.dtype)
    if isinstance(x, np.ndarray):
        return isinstance(encoded, np.ndarray) and np.array_equal(x, encoded)
    return x.shape == encoded.shape and not (x != encoded).sum()


def _encode(
    columns: Mapping[str, Column], treatment: Treatment, seen: np.ndarray | None, dtype: np.dtype
) -> tuple[Encoder, Matrix | None, list[str]]:
    encoder, normalize = treatment.encoder, treatment.normalize
    x = columns[ARRAY].vectors() if ARRAY in columns else None
    if isinstance(x, np.ndarray) and is_large(x.nbytes):  # It may be mapped from a file.
        plain = Encoder.of_array(ARRAY, x.shape[1], normalize)
        if (
            normalize not in ("rows", "standardize")
            and encoder in (None, plain)
            and x.dtype == dtype
        ):
            return plain, x, ["They are too large to copy, so none is scaled."]
        fix = "Save x already scaled and leave out --data.normalize"
        require_memory(2 * x.nbytes, "Scaling the features", fix)
    if encoder is None or not columns:
        return fit_encoder(columns, normalize, seen, dtype)
    if encoder.columns == [ARRAY] and x is None:  # A table, for a model of arrays.
        x = fit_encoder(columns, "raw")[1]
        columns = columns if x is None else as_columns(x)
    elif encoder.columns != [ARRAY] and x is not None:
        if encoder.normalize == "auto":
            raise InputError(
                f"the checkpoint was trained on a table with the columns {listed(encoder.columns)}."
                " Give it such a table, and not an array."
            )
        return encoder, encoder.normalized(x.astype(dtype)), []
    return encoder, encoder.encode(columns, dtype), encoder.describe_use(columns)


def _refuse_copies_of_label(dataset: NodeDataset, encoder: Encoder) -> None:
    assert dataset.columns is not None
    y, train, read = dataset.y.numpy(), dataset.train_mask.numpy(), set(encoder.columns)
    if isinstance(dataset.columns, Groups):
        copies = [name for name in _copies_by_type(dataset, dataset.columns) if name in read]
    else:
        columns = {name: dataset.columns[name] for name in encoder.columns}
        copies = copies_of_label(columns, y, train, dataset.classes)
    if copies:
        raise InputError(
            f"column {listed([*map(repr, copies)])} says the same as the label, so a model would "
            f"only learn to copy it. Set --data.tables.ignore to {copies}. If it really is known "
            "before the label, list it in --data.tables.features with the others."
        )


def _copies_by_type(dataset: NodeDataset, groups: Groups) -> list[str]:
    """Columns that repeat a node's own label or, as a joined table can, that of its neighbour."""
    y, train, listing = dataset.y.numpy(), dataset.train_mask.numpy(), dataset.graph.listing
    first, copies = dataset.predicted_type, set[str]()
    assert first is not None
    owners = [(first, np.arange(dataset.num_predicted))]
    for relation, rows in listing.edge_spans.items():
        edges, names = listing.edge_index[:, rows].numpy(), relation.split(".")[::2]
        if names.count(first) == 1:
            end = names.index(first)
            other = names[1 - end]
            if not all(column.chosen for column in groups.columns.get(other, {}).values()):
                edges = edges[:, train[edges[end]]]
                owner = np.full(groups.sizes[other], -1)
                owner[edges[1 - end] - groups.rows[other].start] = edges[end]
                owners.append((other, owner))
    for name, owner in owners:
        columns, known = groups.columns.get(name, {}), train[owner] & (owner >= 0)
        found = copies_of_label(columns, y[owner], known, dataset.classes)
        copies.update(f"{name}.{column}" for column in found)
    return sorted(copies)
