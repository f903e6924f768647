"""Every option of a run, declared once for Python, recipes and the command line. Free of torch."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import tomlkit
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from tomlkit.exceptions import TOMLKitError

from dgl_deepgcn.errors import InputError, check_choice

Backend = Literal["auto", "fused", "triton", "update_all"]
Normalization = Literal[
    "renormalized",
    "renormalized-plus-identity",
    "random-walk",
    "symmetric",
    "symmetric-plus-identity",
    "mean",
    "sum",
]
ConvName = Literal["gcn", "sage", "gat", "gatv2", "gin"]
ActivationName = Literal["relu", "elu", "gelu", "leaky-relu", "silu", "tanh"]
Regime = Literal["auto", "full", "neighbors", "partitions", "history"]
Pooling = Literal["mean", "sum", "max"]
Decoder = Literal["dot", "mlp", "ncn"]
Fanout = Annotated[int, Field(ge=-1)]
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
    "gat",
    "gin",
    "deepgcn",
    "chebnet",
    "sgc",
    "appnp",
    "mlp",
    "ppnp",
    "label-propagation",
]

Section = TypeVar("Section", bound="Options")
Function = TypeVar("Function", bound=Callable)

COLUMN_KINDS = ("number", "category", "text", "date", "vector")
TUNABLE = ("lr", "weight_decay", "dropout", "hidden", "drop_edge", "layers", "alpha")
MOST_WALK_STEPS = 256
LARGEST_RING = 32
FREE_ON_RESUME = {"save_every", "memory_gb"}  # with other values it is still the same run
IN_MEMORY = ""  # in place of the path of a table that was given in Python
_SAME_EXPERIMENT = {"seeds", "device", "backend", "checkpoint"}  # whatever their values


class Options(BaseModel):
    """Named values that are checked when they are set, and do not change."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    # Options that act only when another has one of some values (None for any but its default).
    _needs: ClassVar[dict[str, tuple[str, tuple | None]]] = {
        "drop_edge_symmetric": ("drop_edge", None),
        "drop_edge_layerwise": ("drop_edge", None),
        "output_norm": ("norm", ("batch", "layer")),
        "diffusion_alpha": ("diffusion", ("ppr",)),
        "diffusion_time": ("diffusion", ("heat",)),
        "diffusion_top_k": ("diffusion", ("ppr", "heat")),
        "diffusion_threshold": ("diffusion", ("ppr", "heat")),
        "fanout": ("regime", ("neighbors",)),
        "temperature": ("consistency", None),
        "confidence": ("consistency", None),
        "edge_time": ("split_time", None),
    }

    @field_validator("*")
    @classmethod
    def _expand_home(cls, value: Any) -> Any:
        """A shell leaves the ~ in --out=~/run as it is."""
        if isinstance(value, tuple):
            return tuple(map(cls._expand_home, value))
        return value.expanduser() if isinstance(value, Path) else value

    @model_validator(mode="after")
    def _refuse_idle_options(self: Section) -> Section:
        fields = type(self).model_fields
        for name, (other, values) in self._needs.items():
            if name not in fields or getattr(self, name) in (fields[name].default, False):
                continue
            if values is None and not getattr(self, other):
                raise ValueError(f"The option {name} does nothing without {other}.")
            if values is not None and getattr(self, other) not in values:
                wanted = " or ".join(values)
                raise ValueError(f"The option {name} does nothing without {other} {wanted}.")
        return self

    @classmethod
    def checked(cls: type[Section], values: Mapping[str, Any]) -> Section:
        """Validate `values`, with one plain message for the first mistake."""
        for name in values:
            check_choice("option", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            raise explain(error) from None

    @classmethod
    def among(cls: type[Section], options: Mapping[str, Any]) -> Section:
        """From those of the `options` that this class declares."""
        return cls.checked({name: options[name] for name in options if name in cls.model_fields})


def explain(error: ValidationError) -> InputError:
    """The first of pydantic's complaints, as one sentence."""
    first = error.errors()[0]
    if first["type"] == "value_error":
        return InputError(str(first["ctx"]["error"]))
    name = ".".join(map(str, first["loc"]))
    return InputError(
        f"Option {name} = {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}."
    )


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
    input_dropout: bool | float | None = None
    """Whether dropout also acts on the input features, or a share of its own for them."""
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
    lambda_: float | None = None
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
    conv: ConvName | None = None
    """DeepGCN's convolution."""
    feed_forward: bool | None = None
    """Whether a dense layer ends each of DeepGCN's blocks."""
    reversible: bool | None = None
    """Rebuild DeepGCN's activations in backward: the same memory at any depth."""
    heads: int | None = None
    """Attention heads of a hidden layer, which share its width."""
    output_heads: int | None = None
    """Attention heads of GAT's last layer, which are averaged."""
    attention_dropout: float | None = None
    """Share of the attention dropped in training."""
    dynamic: bool | None = None
    """Whether attention is scored as in GATv2."""
    learn_eps: bool | None = None
    """Whether GIN trains the weight of a node's own features."""
    activation: ActivationName | None = None
    """The hidden layers' nonlinearity."""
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
    dense_output: bool | None = None
    """End a GCN or GAT with a dense layer in place of a convolution."""
    checkpoint: bool = False
    """Recompute activations in backward: the same result in far less memory."""
    pooling: Pooling | None = None
    """For whole graphs: how the nodes' vectors are joined. None is the mean."""
    virtual_node: bool | None = None
    """For whole graphs: a node that is linked to all others."""
    decoder: Decoder | None = None
    """For links: a dot product, an MLP on the product, or common neighbours too (the default)."""
    decoder_dropout: float | None = None
    """For links: the decoder's dropout, if it differs."""
    embedding: int | None = Field(default=None, ge=0)
    """For links: the width of a learned vector for each node. None is hidden without features."""


class DataOptions(Options):
    """A dataset by name. `split`, `task`, `inductive` and `negatives` apply to tables too."""

    dataset: str = "cora"
    """A dataset's name, or the path of an .npz graph."""
    split: str | None = None
    """NAME, NAME:INDEX or NAME:FIRST-LAST. None takes the dataset's usual split."""
    task: str | None = None
    """classification, multi-label, regression or links. None tells it from the labels."""
    normalize_features: bool | None = None
    """Divide each row by the sum of its magnitudes. None does what is usual for the dataset."""
    standardize: bool | None = None
    """Give each column zero mean and unit variance. None does what is usual for the dataset."""
    features: Literal["given", "random", "none"] = "given"
    """The dataset's features, 128 random ones as a stand-in, or none, for use with label_input."""
    inductive: bool | None = None
    """Hide the validation and test nodes from training. None does what is usual for the data."""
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
    random_walk: int = Field(default=0, ge=0, le=MOST_WALK_STEPS)
    """For whole graphs: add each node's chances that a walk is back after 1 to N steps."""
    rings: int = Field(default=0, ge=0, le=LARGEST_RING)
    """For whole graphs: add each node's counts of rings of 3 to N nodes, as log2(1 + count)."""
    negatives: Literal["random", "hard"] = "random"
    """For links: what held-out links are ranked against. hard takes nodes that are as near."""

    @field_validator("dataset")
    @classmethod
    def _take_ogb_folder_names(cls, name: str) -> str:
        return name if name.endswith(".npz") else re.sub(r"^(ogb[ngl])_", r"\1-", name)

    @model_serializer(mode="wrap")
    def _without_idle_options(self, dump_fields: Any) -> dict[str, Any]:
        """Stored partitions know their data by this dump, so other tasks' options stay out."""
        idle = {"random_walk": 0, "rings": 0, "negatives": "random"}.items()
        return dict(item for item in dump_fields(self).items() if item not in idle)


class TrainOptions(Options):
    """How a network is trained: the options of `fit`."""

    epochs: int = Field(default=1000, ge=1)
    """The most epochs to run."""
    patience: int = Field(default=100, ge=1)
    """Stop after this many epochs without a better validation result."""
    monitor: Literal["loss", "score", "train-mode-loss"] = "loss"
    """The validation result that picks the best epoch. train-mode-loss is the training pass's."""
    optimizer: Literal["adam", "adamw"] = "adam"
    """adamw shrinks the weights by the decay, and adds nothing to the gradient."""
    lr: float = Field(default=0.01, gt=0)
    """Adam's learning rate."""
    weight_decay: float = Field(default=5e-4, ge=0)
    """L2 penalty, added to the gradient."""
    conv_weight_decay: float | None = Field(default=None, ge=0)
    """The penalty for convolutions that read hidden features, if it differs."""
    schedule: Literal["constant", "cosine"] = "constant"
    """The learning rate over the epochs; cosine falls to zero."""
    clip: float | None = Field(default=None, gt=0)
    """The largest norm of a step's gradient."""
    muon_lr: float | None = Field(default=None, gt=0)
    """Step the square weight matrices with Muon at this rate, without weight decay."""
    average: float = Field(default=0.0, ge=0, lt=1)
    """Validate and keep a moving average of the weights, with this decay a step."""
    consistency: float = Field(default=0.0, ge=0)
    """Weight of the disagreement between two random passes, on unlabelled nodes too."""
    temperature: float = Field(default=0.5, gt=0, le=1)
    """Sharpens the mean of those passes, which both are drawn to; 1 leaves it as it is."""
    confidence: float = Field(default=0.0, ge=0, lt=1)
    """Only predictions at least this sure count for consistency."""
    label_input: float = Field(default=0.0, ge=0, lt=1)
    """Share of the training labels that join the input in each epoch. The loss reads the rest."""
    correct_and_smooth: bool = False
    """Refine the final predictions with the training labels (Huang et al., 2021)."""
    regime: Regime = "auto"
    """How the graph is batched. auto tries full, then full with checkpointing, then partitions."""
    batch_size: int = Field(default=1024, ge=1)
    """Graphs or links in a step; in the neighbors regime, training nodes for each process."""
    fanout: Fanout | tuple[Fanout, ...] = 10
    """Neighbours sampled for each node and hop, or each hop's, the first hop first; -1 for all."""
    parts: int | None = Field(default=None, ge=1)
    """METIS parts. None takes a batch's graphs, else parts of about 16,000 nodes."""
    parts_per_batch: int | None = Field(default=None, ge=1)
    """Parts in a step, for each process. None chooses by memory."""
    memory_gb: float | None = Field(default=None, gt=0)
    """Memory that training may take beyond the loaded data. None takes 90% of what is free."""
    save_every: float = Field(default=30.0, ge=0)
    """Seconds between the checkpoints that an interrupted run goes on from; 0 for every epoch."""
    device: str | None = None
    """A torch device. None trains where the model is: on the command line, the CPU."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """bf16 trains on half-size activations, with sums, weights and final logits in float32."""
    backend: Backend = "auto"
    """The kernels. auto takes the fastest."""

    def fanouts(self, hops: int) -> list[int]:
        """That of each hop."""
        if isinstance(self.fanout, int):
            return [self.fanout] * hops
        if len(self.fanout) != hops:
            raise InputError(
                f"There are {len(self.fanout)} fan-outs, but the model has {hops} hops. "
                "A module of your own can say how many, in an attribute num_hops."
            )
        return list(self.fanout)


class SelectionOptions(Options):
    """How candidates are compared, and how often all of it is repeated."""

    metric: str | None = None
    """accuracy, macro-f1, micro-f1 or roc-auc; for a rare class average-precision, precision-at-k
    or f1; r2, rmse or mae; mrr or hits@K. None takes the usual one."""
    seeds: int = Field(default=1, ge=1)
    """Run the seeds 0 to N-1, each on every split."""
    tune: int = Field(default=0, ge=0)
    """Trials of a search with optuna, whose best joins the candidates."""
    tune_except: tuple[str, ...] = ()
    """Options that the search leaves alone. Those given as flags are added."""

    @field_validator("tune_except")
    @classmethod
    def _check_tunable(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            check_choice("tuned option", name, TUNABLE)
        return names


class ReadOptions(Options):
    """How to read a node table and an edge table. Without a header, columns are named 1, 2, ..."""

    id: str | None = None
    """The column of node ids. None takes one named id or node, else the first."""
    source: str | None = None
    """The column where an edge starts. None tells it by its name, or by its values."""
    target: str | None = None
    """The column where an edge ends. None tells it by its name, or by its values."""
    weight: str | None = None
    """The column of edge weights. None takes one named weight, if there is one."""
    other_ids: Literal["source", "target", "neither"] | None = None
    """The end that holds other things, such as items beside users, which become new nodes."""
    add_nodes: bool = False
    """An id that only the edges have becomes a node with a blank row."""
    text_model: str | None = None
    """A sentence-transformers model, by name or folder, that also reads the columns of text."""
    header: bool | None = None
    """--header or --no-header: whether the first row names the columns, if that is unclear."""
    encoding: str | None = None
    """Of text files. None tells UTF-8, UTF-16 and Windows-1252 apart."""
    separator: str | None = Field(default=None, pattern=r"^([ -!#-~\t]|tab|\\t)$")
    """The character between cells, or tab. None finds a comma, tab, semicolon, bar or space."""
    quotes: bool | None = None
    """Whether quotation marks enclose cells, or are text. None refuses a stray one."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where numbers such as 1.234 leave it open."""
    date_order: Literal["day-first", "month-first"] | None = None
    """For dates such as 01/02/2024, where no day past the 12th tells."""

    def spelling(self) -> dict[str, str]:
        """The options on numbers and dates that were given, which a saved model remembers."""
        return self.model_dump(include={"decimal", "date_order"}, exclude_none=True)

    def with_defaults(self: Section, usual: dict[str, Any]) -> Section:
        """With the `usual` value for each option that is None."""
        unset = {name: value for name, value in usual.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)


class PredictOptions(ReadOptions):
    """How to read the tables that a saved model is applied to."""

    accept_changed: bool = False
    """Go on although a column is blank, recoded or in another unit than in training."""
    only: tuple[str, ...] = ()
    """The ids of a few nodes, which are then scored from their neighbourhood alone."""

    @field_validator("only", mode="before")
    @classmethod
    def _take_any_ids(cls, ids: Any) -> Any:
        if ids is None or isinstance(ids, str | int):
            return () if ids is None else (str(ids),)
        if not (texts := tuple(map(str, ids))) and not isinstance(ids, tuple):
            raise ValueError("The option only names no id. Leave it out to score every node.")
        return texts


class TableOptions(ReadOptions):
    """A user's tables, and what to learn from them."""

    nodes: str | None = None
    """Your node table: an id, any columns, and some labels. Text, Excel, Parquet or GraphML."""
    edges: str | None = None
    """Your edge table: the ids at the two ends of each edge. Also a Matrix Market file."""
    label: tuple[str, ...] = ()
    """The column or columns to predict. By default one named label, class, target or y."""
    label_separator: str | None = None
    """What stands between several labels in one cell, or '' for nothing. None finds | ; or ,"""
    unlabelled: tuple[str, ...] = ()
    """Words that mean no label, as a blank does."""
    keep_class: tuple[str, ...] = ()
    """Labels such as unknown or -1 that are a class, and do not mean no label."""
    ignore: tuple[str, ...] = ()
    """Columns of either table that must not become features."""
    kind: tuple[str, ...] = ()
    """COLUMN=KIND, to read a column as a number, category, text, date or vector."""
    directed: bool = False
    """Messages run only from source to target."""
    split_column: str | None = None
    """A column that holds train, valid, test or nothing."""
    split_time: str | None = None
    """A column of dates or numbers. The earliest 60% of the rows train, and the last 20% test."""
    edge_time: str | None = None
    """With split_time: the edges' column of times, or '' if they have none. None finds it."""
    read_direction: bool | None = None
    """Whether models learn who is an edge's source. None: unless a sorting could have decided."""
    top_k: int | None = Field(default=None, ge=1)
    """The k of precision-at-k. None takes as many rows as are of the rare class."""
    minutes: float | None = Field(default=None, gt=0)
    """The time that a seed's candidates may take together. It makes results vary between runs."""
    start_from: str | None = None
    """The folder of an earlier run, whose encoders, split and networks this one goes on from."""

    @field_validator("label", "unlabelled", "keep_class", "ignore", "kind", mode="before")
    @classmethod
    def _take_one_name(cls, names: Any) -> Any:
        if isinstance(names, dict):
            return tuple(f"{name}={kind}" for name, kind in names.items())
        names = [names] if isinstance(names, str | int) else names
        return tuple(map(str, names)) if isinstance(names, list | tuple) else names

    @field_validator("kind")
    @classmethod
    def _check_kinds(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        for pair in pairs:
            if "=" not in pair:
                raise ValueError(f"--kind takes COLUMN=KIND, such as zip=category, not {pair!r}.")
            check_choice("kind of column", pair.rpartition("=")[2], COLUMN_KINDS)
        return pairs


SECTIONS: dict[str, type[Options]] = {
    "data": DataOptions,
    "tables": TableOptions,
    "model": ModelOptions,
    "training": TrainOptions,
    "selection": SelectionOptions,
}
_DEFAULTS = {
    name: field.default for kind in SECTIONS.values() for name, field in kind.model_fields.items()
}
NAMED_DATA_ONLY = set(DataOptions.model_fields) - {"split", "task", "inductive", "negatives"}


class RunConfig(Options):
    """Everything that decides a run's result, in sections.

    No two sections share a name, so flags, keywords and recipes name an option without its section.

    Example:
        >>> config = RunConfig.of(dataset="digits", layers=8, lr=0.02)
        >>> config.model.layers, config.training.lr
        (8, 0.02)
        >>> config.updated(layers=None, seeds=3).given()
        {'dataset': 'digits', 'lr': 0.02, 'seeds': 3}
    """

    data: DataOptions = DataOptions()
    tables: TableOptions = TableOptions()
    model: ModelOptions = ModelOptions()
    training: TrainOptions = TrainOptions()
    selection: SelectionOptions = SelectionOptions()

    @staticmethod
    def of(**options: Any) -> "RunConfig":
        """Sort the options into their sections. One that is None counts as not given."""
        for name in options:
            check_choice("option", name, _DEFAULTS)
        given = {name: value for name, value in options.items() if value is not None}
        return RunConfig.checked({name: kind.among(given) for name, kind in SECTIONS.items()})

    @property
    def reads_tables(self) -> bool:
        """Whether the data is a user's tables, and not a dataset by name."""
        return bool(self.tables.model_fields_set)

    def given(self) -> dict[str, Any]:
        """The options that were set."""
        return self._flat(exclude_unset=True)

    def options(self) -> dict[str, Any]:
        """The options that repeat the run. On tables each candidate has defaults of its own."""
        if self.reads_tables:
            return self.given()
        found = self._flat(exclude_none=True).items()
        return {name: value for name, value in found if name not in TableOptions.model_fields}

    def identity(self) -> dict[str, Any]:
        """What must be equal for one run to go on from another's work."""
        found = self.given() if self.reads_tables else self._flat(exclude_defaults=True)
        return {name: value for name, value in found.items() if name not in FREE_ON_RESUME}

    def experiment(self) -> dict[str, Any]:
        """The identity without the number of seeds, and without where and how it is computed."""
        found = self.identity().items()
        return {name: value for name, value in found if name not in _SAME_EXPERIMENT}

    def updated(self, **options: Any) -> "RunConfig":
        """With `options` on top, as flags are on top of a recipe.

        Other data replaces this config's, and a search leaves the new options alone.
        """
        replaced: set[str] = set()
        has_tables = options.get("nodes") is not None or options.get("edges") is not None
        if has_tables and not self.reads_tables:
            replaced = set(DataOptions.model_fields)
        elif options.get("dataset") is not None and self.reads_tables:
            replaced = {*DataOptions.model_fields, *TableOptions.model_fields}
        merged = {name: value for name, value in self.given().items() if name not in replaced}
        merged |= options
        if merged.get("tune"):
            fixed = [name for name in TUNABLE if options.get(name) is not None]
            merged["tune_except"] = sorted({*merged.get("tune_except", ()), *fixed})
        return RunConfig.of(**merged)

    def with_absolute_paths(self) -> "RunConfig":
        """The same config, for use from any folder."""
        options = self.given()
        for name in ("nodes", "edges", "start_from", "dataset"):
            file = options.get(name)
            if file and (name != "dataset" or file.lower().endswith(".npz")):
                options[name] = str(Path(file).expanduser().absolute())
        return RunConfig.of(**options)

    def _flat(self, **exclusions: Any) -> dict[str, Any]:
        dumps = (section.model_dump(mode="json", **exclusions) for _, section in self)
        return {name: value for dump in dumps for name, value in dump.items()}

    @model_validator(mode="after")
    def _refuse_two_kinds_of_data(self) -> "RunConfig":
        if self.tables.minutes is not None and self.selection.tune:
            raise ValueError("The option minutes does not bound a search. Leave it or tune out.")
        misplaced = sorted(NAMED_DATA_ONLY & self.data.model_fields_set)
        if self.reads_tables and misplaced:
            raise ValueError(
                f"The option {misplaced[0]} is for built-in datasets, not for tables, "
                "which need both --nodes and --edges."
            )
        return self


class About(Options):
    """Where a recipe's settings come from."""

    source: str = ""
    settings: Literal["published", "ours"] = "ours"
    published: float | None = None
    """The published test score, in %."""
    tuned: str | None = None
    """The values that were tried, for a leaderboard's form."""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, TOMLKitError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def read_config(path: Path) -> tuple[RunConfig, About]:
    """A recipe, or a run's config.toml: options named as the flags are, and maybe [about]."""
    values = read_toml(path)
    about = values.pop("about", {})
    if not isinstance(about, dict):
        raise InputError(f"{path}: `about` must be a table, headed [about].")
    if misplaced := [name for name in about if name in _DEFAULTS and name != "source"]:
        raise InputError(
            f"{path}: The option {misplaced[0]} stands under [about]. Move it above that line."
        )
    options = {
        "lambda_" if name == "lambda" else name.replace("-", "_"): value
        for name, value in values.items()
    }
    try:
        return RunConfig.of(**options), About.checked(about)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def config_text(config: RunConfig, about: About) -> str:
    """What `read_config` reads, with a comment above each section."""
    options, parts = config.with_absolute_paths().options(), []
    for section, kind in SECTIONS.items():
        if own := {name: options[name] for name in kind.model_fields if name in options}:
            parts.append(f"# {section.capitalize()}\n{tomlkit.dumps(own)}")
    if about.settings == "published":
        parts.append(tomlkit.dumps({"about": about.model_dump(exclude_none=True)}))
    return "\n".join(parts)


def takes(
    *sections: type[Options], without: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Spell a function's `**options` out in its signature and docstring, for `help` and editors."""

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        lines = [inspect.getdoc(function), "", "Keyword Args:"]
        for section in sections:
            for name, field in section.model_fields.items():
                if name not in signature.parameters and name not in without:
                    kind, default = inspect.Parameter.KEYWORD_ONLY, field.default
                    parameters.append(inspect.Parameter(name, kind, default=default))
                    lines.append(f"    {name}: {field.description}")
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(map(str, lines))
        return function

    return spell_out
