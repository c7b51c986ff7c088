"""The models and batch shapes that speed is measured on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    backbone: str
    num_layers: int
    hidden_channels: int
    num_parts: int
    parts_per_batch: int
    dropout: float
    batch_norm: bool = True
    alpha: float = 0.2
    shared_weights: bool = True
    input_dropout: bool = False

    def arguments(self):
        """What the backbone takes besides its input and output widths."""
        names = ["num_layers", "hidden_channels", "dropout", "input_dropout", "batch_norm"]
        names += ["alpha", "shared_weights"] * (self.backbone == "GCNII")
        return {name: getattr(self, name) for name in names}

    def options(self):
        """The same case as options of `s3lightning fit`."""
        return [
            f"--model.backbone={self.backbone}",
            *(f"--model.backbone.{name}={value}" for name, value in self.arguments().items()),
            f"--data.num_parts={self.num_parts}",
            f"--data.parts_per_batch={self.parts_per_batch}",
            "--model.scheme=GAS",
            "--data.sampler=Clusters",
            "--resample.every_n_epochs=null",
        ]


CASES = {
    "A": Case("GCN", 3, 256, 80, 40, 0.5),
    "B": Case("GCN", 3, 256, 64, 1, 0.5),
    "C": Case("GCNII", 4, 256, 40, 20, 0.3),
    "D": Case("GCNII", 5, 128, 150, 1, 0.0, batch_norm=False, alpha=0.1, shared_weights=False),
    "G": Case("GAT", 2, 64, 40, 10, 0.5, batch_norm=False, input_dropout=True),  # PyGAS only
}
