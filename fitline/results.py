"""What the client returns in place of a plain reply."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import httpx
import orjson

from fitline import media
from fitline.replies import ModelBrief, Notice, Timing
from fitline.tables import Viewable

if TYPE_CHECKING:  # A command that shows no predictions starts sooner without NumPy.
    import numpy as np
    from numpy.typing import NDArray

Floats: TypeAlias = "NDArray[np.float64]"


class Models(Viewable, list[ModelBrief]):
    """A list that shows as a table."""


@dataclass(frozen=True, repr=False)
class Prediction(Viewable):
    """NaN stands for null. `numpy.asarray(prediction)` gives the predictions."""

    model: str
    predictions: Floats
    timing: Timing
    warnings: list[Notice] = field(default_factory=list)
    lower: Floats | None = None
    upper: Floats | None = None
    extrapolated: NDArray[np.bool_] | None = None
    baseline: float | None = None
    contributions: dict[str, Floats] | None = None
    kept: dict[str, list[Any]] | None = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy as np

        return np.asarray(self.predictions, dtype, copy=copy)

    @staticmethod
    def from_document(document: dict[str, Any]) -> Prediction:
        import numpy as np

        types = {"predictions": float, "lower": float, "upper": float, "extrapolated": bool}
        arrays = {
            key: np.array(document[key], kind) for key, kind in types.items() if key in document
        }
        parts = document.get("contributions")
        return Prediction(
            model=document["model"],
            timing=Timing.model_validate(document["timing"]),
            warnings=[Notice.model_validate(each) for each in document["warnings"]],
            baseline=document.get("baseline"),
            contributions=parts and {name: np.array(part, float) for name, part in parts.items()},
            kept=document.get("kept"),
            **arrays,
        )

    @staticmethod
    def from_response(response: httpx.Response) -> Prediction:
        import numpy as np

        headers = response.headers
        if headers["content-type"] != media.NPY:
            return Prediction.from_document(orjson.loads(response.content))
        phases = (entry.strip().partition(";dur=") for entry in headers["server-timing"].split(","))
        return Prediction(
            model=headers["fitline-model"],
            predictions=np.load(io.BytesIO(response.content), allow_pickle=False),
            timing=Timing.model_validate({f"{name}_ms": ms for name, _, ms in phases}),
        )
