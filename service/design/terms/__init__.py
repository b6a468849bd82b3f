"""The kinds of term. A new one is a new file here, and a name in `Factor`."""

from typing import Annotated, TypeAlias

from pydantic import Field

from service.design.terms.category import Category
from service.design.terms.fourier import Fourier
from service.design.terms.gap import Gap
from service.design.terms.numbers import Numbers
from service.design.terms.numeric import Numeric
from service.design.terms.powers import Powers
from service.design.terms.product import Factor, Product
from service.design.terms.spline import Spline

AnyTerm: TypeAlias = Annotated[Factor | Product, Field(discriminator="kind")]


def factors_of(term: AnyTerm) -> list[Factor]:
    return term.factors if isinstance(term, Product) else [term]


def product_of(factors: list[Factor]) -> AnyTerm:
    return Product(factors=factors) if len(factors) > 1 else factors[0]


__all__ = [
    "AnyTerm",
    "Category",
    "Factor",
    "Fourier",
    "Gap",
    "Numbers",
    "Numeric",
    "Powers",
    "Product",
    "Spline",
    "factors_of",
    "product_of",
]
