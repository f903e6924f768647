"""A quantity on the scale that a network learns it on."""

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

_HEAVY = 10.0  # the kurtosis from which tails are heavy; a normal variable has 3
_BENDS = (3, 1, 0.3, 0.1, 0.03, 0.01)  # tried, as multiples of the typical distance from the median
_QUANTILES = torch.linspace(0.001, 0.999, 500, dtype=torch.float64)
_OVERSHOOT = 0.5  # standard deviations by which a heavy-tailed prediction may pass all labels


class Scale(BaseModel):
    """z = (u − mean) / std, where u is the value or, if its tails are heavy, asinh((y − c) / b).

    asinh is linear within the `bend` b of the `centre` c, and a logarithm beyond it on either side.
    """

    mean: float = 0.0
    std: float = 1.0
    centre: float = 0.0
    bend: float | None = None
    lowest: float | None = None  # of the predictions
    highest: float | None = None
    is_never_negative: bool = False
    quartiles: list[float] = []

    @staticmethod
    def fit(values: Tensor) -> "Scale":
        """From the training labels of one quantity, which must vary."""
        quartiles = np.quantile(values.numpy(), [0.25, 0.5, 0.75]).tolist()
        scale = Scale(quartiles=quartiles, is_never_negative=bool(values.min() >= 0))
        if ((values - values.mean()) / values.std(correction=0)).pow(4).mean() > _HEAVY:
            scale.centre, scale.bend = _most_normal(values)
        unscaled = scale.encode(values)
        scale.mean, scale.std = float(unscaled.mean()), float(unscaled.std())
        if scale.bend is not None:
            least, most = scale.encode(values).aminmax()
            ends = scale.decode(torch.stack([least - _OVERSHOOT, most + _OVERSHOOT]))
            scale.lowest, scale.highest = ends.tolist()
        return scale

    def encode(self, values: Tensor) -> Tensor:
        if self.bend is not None:
            values = ((values - self.centre) / self.bend).asinh()
        return (values - self.mean) / self.std

    def decode(self, z: Tensor) -> Tensor:
        values = z * self.std + self.mean
        if self.bend is not None:
            values = self.centre + self.bend * values.sinh()
        return values.clamp(min=0) if self.is_never_negative else values

    def bounded(self, values: Tensor) -> Tensor:
        """sinh would turn an output a little too large into an absurd prediction."""
        return values if self.bend is None else values.clamp(self.lowest, self.highest)


def _most_normal(values: Tensor) -> tuple[float, float]:
    """The centre and bend under which the values' quantiles best match a normal variable's."""
    quantiles = torch.from_numpy(np.quantile(values.numpy(), _QUANTILES.numpy()))
    distances = (values - values.median()).abs()
    typical = float(distances[distances > 0].median())

    def likeness(choice: tuple[float, float]) -> float:
        centre, bend = choice
        pair = torch.stack([((quantiles - centre) / bend).asinh(), torch.special.ndtri(_QUANTILES)])
        return float(pair.corrcoef()[0, 1].nan_to_num())

    centres = float(values.median()), float(quantiles[0])
    return max(((centre, typical * size) for centre in centres for size in _BENDS), key=likeness)
