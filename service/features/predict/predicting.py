"""Setting a prediction up."""

from fitline.options import PredictOptions
from service.model.prediction import Prediction
from service.model.predictor import Predictor
from service.runtime.notices import Notice, notice
from service.services import Services
from service.tables.request import RowRequest


def store_notices(stale: bool) -> list[Notice]:
    message = "The model store is away, so this is the last version that this server knew of."
    return [notice("store_unavailable", message)] if stale else []


def prepare_prediction(
    request: RowRequest[PredictOptions], predictor: Predictor, stale: bool, services: Services
) -> Prediction:
    """Blocks on the store only if the request wants intervals."""
    options = request.options
    inference = services.cache.inference(predictor) if options.interval else None
    table = request.table(predictor.schema.features)
    return Prediction(predictor, table, options, inference, store_notices(stale))
