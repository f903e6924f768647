"""Every option of a run, declared once for Python, recipes and the command line. Free of torch."""

from typing import Annotated, Any, Literal, TypeVar

import tyro
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dgl_deepgcn.errors import InputError, check_choice

Backend = Literal["auto", "fused", "update_all"]
Normalization = Literal[
    "renormalized", "renormalized-plus-identity", "random-walk", "symmetric", "symmetric-plus-identity", "mean"
]
SelfLoops = Literal["one", "add"]
Norm = Literal["none", "batch", "layer"]
Init = Literal["glorot", "fan-out"]
Variant = Literal["plain", "star", "star-authors", "star-arxiv"]
ModelName = Literal[
    "gcn",
    "gcnii",
    "resgcn",
    "jknet",
    "incepgcn",
    "graphsage",
    "chebnet",
    "sgc",
    "appnp",
    "mlp",
    "ppnp",
    "label-propagation",
]

O = TypeVar("O", bound="Options")  # noqa: E741


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def checked(cls: type[O], values: dict[str, Any]) -> O:
        """Validate `values`, with one plain message for the first mistake."""
        for name in values:
            check_choice("option", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            raise explain(error) from None


def explain(error: ValidationError) -> InputError:
    first = error.errors()[0]
    name = ".".join(map(str, first["loc"]))
    return InputError(f"Option {name} = {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}.")


class ModelOptions(Options):
    """The architecture. An option left at None takes the model's own default."""

    model: ModelName = "gcnii"
    """The architecture."""
    layers: int | None = None
    """Depth, counted as the model's paper counts it."""
    hidden: int | None = None
    """Hidden width."""
    dropout: float | None = None
    """Share of the features dropped in training."""
    input_dropout: bool | None = None
    """Whether dropout also acts on the input features."""
    drop_edge: float = 0.0
    """Share of the edges dropped in each training step, from 0 to 1."""
    drop_edge_symmetric: bool = False
    """Drop an edge and its reverse together."""
    drop_edge_layerwise: bool = False
    """Draw the dropped edges anew for each layer."""
    normalization: Normalization | None = None
    """The operator built from the graph."""
    self_loops: SelfLoops | None = None
    """one: each node has exactly one loop. add: a loop is added on top of the graph's own."""
    alpha: float | None = None
    """GCNII's initial residual; the teleport probability of APPNP, PPNP and label propagation."""
    lambda_: Annotated[float | None, tyro.conf.arg(aliases=["--lambda"])] = None
    """GCNII's identity mapping: layer l has the strength ln(lambda / l + 1)."""
    variant: Variant | None = None
    """GCNII, or one of the three published GCNII* formulas."""
    initial_residual: bool | None = None
    """GCNII's first technique."""
    identity_mapping: bool | None = None
    """GCNII's second technique."""
    residual: Literal["none", "ppi", "arxiv", "add", "lazy"] | None = None
    """The skip connection. GCNII: none, ppi or arxiv. ResGCN: add or lazy."""
    block_size: int | None = None
    """Convolutions inside each skip of ResGCN."""
    mode: Literal["cat", "max"] | None = None
    """How JKNet joins its layers."""
    order: int | None = None
    """Degree of ChebNet's polynomials."""
    lambda_max: float | None = None
    """The largest Laplacian eigenvalue that ChebNet assumes."""
    self_weight: bool | None = None
    """A second weight matrix on each node's own features."""
    norm: Norm | None = None
    """BatchNorm or LayerNorm before each activation."""
    output_norm: bool | None = None
    """Whether that norm also acts on the logits."""
    bias: bool | None = None
    """Whether convolutions have a bias."""
    init: Init | None = None
    """Initial weights: Glorot's, or uniform in +-1 / sqrt(output width)."""


class DataOptions(Options):
    dataset: str = "cora"
    """A dataset's name, or the path of an .npz graph."""
    split: str | None = None
    """NAME, NAME:INDEX or NAME:FIRST-LAST. None takes the dataset's usual split."""
    normalize_features: bool | None = None
    """Divide each row by the sum of its magnitudes. None does what is usual for the dataset."""
    diffusion: Literal["ppr", "heat"] | None = None
    """Replace the graph by its diffusion (GDC)."""
    diffusion_alpha: float = 0.15
    """Teleport probability of the ppr diffusion."""
    diffusion_time: float = 5.0
    """Time of the heat diffusion."""
    diffusion_top_k: int | None = None
    """Edges that each node keeps after diffusion; 64 if no threshold is given either."""
    diffusion_threshold: float | None = None
    """Smallest weight kept after diffusion."""


class TrainOptions(Options):
    epochs: int = Field(default=1000, ge=1)
    """The most epochs to run."""
    patience: int = Field(default=100, ge=1)
    """Stop after this many epochs without a better validation result."""
    monitor: Literal["loss", "score", "train-mode-loss"] = "loss"
    """The validation result that picks the best epoch. train-mode-loss is read off the training pass."""
    lr: float = Field(default=0.01, gt=0)
    """Adam's learning rate."""
    weight_decay: float = Field(default=5e-4, ge=0)
    """L2 penalty, added to the gradient."""
    conv_weight_decay: float | None = Field(default=None, ge=0)
    """The penalty for convolutions that read hidden features, if it differs."""
    device: str | None = None
    """A torch device. None trains where the model is: on the command line, the CPU."""
    backend: Backend = "auto"
    """The kernels. auto takes the fastest."""


class RunConfig(TrainOptions, DataOptions, ModelOptions):
    """Everything that decides a result."""

    seeds: int = Field(default=1, ge=1)
    """Run the seeds 0 to N-1, each on every split."""

    def section(self, kind: type[Options]) -> dict[str, Any]:
        """The options that `kind` declares."""
        return {name: getattr(self, name) for name in kind.model_fields}
