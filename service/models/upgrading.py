"""Models of earlier formats, converted on the way in."""

from service.models.model import Model


def upgraded(model: Model, stored_format: int) -> Model:
    """The model as the current format holds it. Every field added since has a default."""
    return model
