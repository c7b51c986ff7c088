"""A checked graph with its features, labels and split."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from s3lightning.datasets.hetero import to_hetero
from s3lightning.datasets.labels import TaskName
from s3lightning.errors import InputError
from s3lightning.features import Column, Encoder, Normalize
from s3lightning.features.groups import GroupEncoder, Groups
from s3lightning.graph import Graph
from s3lightning.ops.csr import select_rows

if TYPE_CHECKING:
    from torch_geometric.data import Data

ARRAY = "X"  # What an encoder calls an array of features. A table's columns are in lower case.
_IGNORED_CLASS = -100  # By the cross-entropy of torch.


@dataclass(eq=False)
class NodeDataset:
    """A graph with labels to learn, in the user's node order.

    In a typed graph each type is a range of the nodes, as ``graph.listing.types`` says. The
    predicted type comes first, and ``node_ids`` and ``given_ids`` cover only that.

    Attributes:
        name: What to call it in messages and logs.
        graph: The edges.
        x: Features, ``[num_nodes, num_features]``, dense or sparse CSR. They are float32 unless a
            ``Data`` gave float64.
        y: Classes, int64 ``[num_nodes]`` with -1 for unlabelled nodes. Otherwise float32
            ``[num_nodes, num_classes]``: 0 and 1 for a multi-label task, and for regression the
            targets in the user's units, with NaN for unlabelled nodes.
        train_mask: Training nodes, bool ``[num_nodes]``. No mask includes an unlabelled node.
        val_mask: Validation nodes; there may be none.
        test_mask: Test nodes; there may be none.
        num_classes: The number of classes, labels or targets that a model predicts. It is zero if
            no node has a label, which leaves a graph good only for prediction.
        task: classification, multilabel or regression.
        node_ids: The user's id of each node, if they are not simply its position.
        class_names: The user's name of each class or target, if any.
        test_only_classes: The names of classes that only test nodes have, and that a model
            therefore lacks. In classification, ``y`` numbers them from ``num_classes`` on.
        has_features: False if ``x`` is a stand-in, computed from all the edges.
        original: The user's ``Data``, with any added edges and requested normalisation.
        encoder: What made ``x``.
        columns: What it was made from, so that another encoder can be applied.
        given_ids: The ids in their own type, if the source had types.
        withheld: Nodes marked for validation or testing, if that can include unlabelled ones.
        split_seed: What the split was drawn with, or None if it is the user's own.
        possible_features: Attributes of ``original`` that could be features, if ``x`` stands in.
        features_key: The attribute of ``original`` that holds the features.
        options: What ``load_dataset`` was told, or chose by default.
        notes: What was assumed in reading the data, a sentence or two each.
        objection: If this only outlines ``original``, why it could not be loaded whole.
        predicted_type: The type of nodes that is predicted, if the graph is typed.
        edge_encoder: What made ``graph.listing.features``.
        edge_columns: What they were made from.
    """

    name: str
    graph: Graph
    x: Tensor
    y: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    num_classes: int
    node_ids: Sequence[str] | None = field(default=None, repr=False)
    class_names: Sequence[str] | None = None
    has_features: bool = True
    original: "Data | None" = field(default=None, repr=False)
    encoder: Encoder | None = field(default=None, repr=False)
    columns: Mapping[str, Column] | None = field(default=None, repr=False)
    given_ids: Any = field(default=None, repr=False)
    withheld: Tensor | None = field(default=None, repr=False)
    task: TaskName = "classification"
    test_only_classes: Sequence[str] = ()
    split_seed: int | None = None
    possible_features: Sequence[str] = ()
    features_key: str = field(default="x", repr=False)
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    objection: InputError | None = field(default=None, repr=False)
    predicted_type: str | None = None
    edge_encoder: GroupEncoder | None = field(default=None, repr=False)
    edge_columns: Groups | None = field(default=None, repr=False)

    @property
    def num_nodes(self) -> int:
        """The number of nodes, isolated ones included."""
        return self.x.shape[0]

    @property
    def num_predicted(self) -> int:
        """The number of nodes that are predicted: the first ones, or all of a plain graph."""
        name = self.predicted_type
        return self.num_nodes if name is None else self.graph.listing.types[name]

    @property
    def num_features(self) -> int:
        """The width of ``x``."""
        return self.x.shape[1]

    @property
    def feature_names(self) -> list[str] | None:
        """For tables, what the features in ``x`` are called, in order. A vector has one name."""
        is_named = self.encoder is not None and self.encoder.columns != [ARRAY]
        return self.encoder.feature_names if self.encoder and is_named else None

    @property
    def normalize(self) -> Normalize | None:
        """How ``x`` was treated; None if it is not yet ready for training."""
        return self.encoder.normalize if self.encoder else None

    @property
    def multilabel(self) -> bool:
        """Whether a node can have several labels."""
        return self.task == "multilabel"

    @property
    def label_names(self) -> list[str]:
        """The name of each class, label or target, and then those of ``test_only_classes``."""
        return [*map(str, self.class_names or range(self.num_classes)), *self.test_only_classes]

    @property
    def classes(self) -> list[str] | None:
        """``label_names``, or None for regression."""
        return None if self.task == "regression" else self.label_names

    @property
    def held_out(self) -> Tensor:
        """A mask of the validation and test nodes."""
        return self.val_mask | self.test_mask if self.withheld is None else self.withheld

    def require_complete(self) -> None:
        """Refuse to let the features and labels of an outline be used."""
        if self.objection is not None:
            raise self.objection

    def require_features(self) -> None:
        """Refuse to use stand-ins for ``x`` while something that went unread could be features."""
        if self.possible_features:
            raise InputError(
                f"there is no x, but {', '.join(self.possible_features)} could be the nodes' "
                "features. Name the features x, or remove these to get stand-ins."
            )

    def without_held_out(self) -> "NodeDataset":
        """The subgraph of all other nodes, in their order, for inductive training."""
        kept, graph = ~self.held_out, self.graph
        nodes, edges = kept.nonzero()[:, 0], kept[graph.edge_index].all(dim=0)
        edge_index = (kept.cumsum(0) - 1)[graph.edge_index[:, edges]]
        weight = None if graph.edge_weight is None else graph.edge_weight[edges]
        x = select_rows(self.x, nodes)
        none = self.val_mask[nodes]
        subgraph = Graph(len(nodes), edge_index, weight, graph.listing.among(kept))
        labels = self.y[nodes], self.train_mask[nodes], none, none
        rest = NodeDataset(self.name, subgraph, x, *labels, self.num_classes, task=self.task)
        rest.predicted_type = self.predicted_type
        return rest

    def to_data(self) -> "Data":
        """Make a new PyG ``Data``, or ``HeteroData``, that shares tensors with this dataset.

        It has the masks, and every attribute of the user's own ``Data`` in its own type and shape.
        Features that do not come from such a ``Data`` are dense, as stock PyG layers need.
        """
        from torch_geometric.data import Data

        y = self.y
        if self.test_only_classes and not self.multilabel:
            y = y.where(y < self.num_classes, _IGNORED_CLASS)
        if self.predicted_type is not None:
            return to_hetero(self, y)
        if self.original is None:
            data = Data(edge_index=self.graph.edge_index, edge_weight=self.graph.edge_weight, y=y)
        else:
            data = copy.copy(self.original)
        if data.x is None:
            data.x = self.x.to_dense()
        data.train_mask = self.train_mask
        data.val_mask = self.val_mask
        data.test_mask = self.test_mask
        return data
