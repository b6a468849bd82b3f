"""The kinds of term. A new one is a new file here, and a line in `AnyTerm`."""

from typing import Annotated, TypeAlias

from pydantic import Field

from service.design.terms.category import Category
from service.design.terms.numbers import Numbers
from service.design.terms.powers import Powers
from service.design.terms.product import Product

AnyTerm: TypeAlias = Annotated[Numbers | Powers | Category | Product, Field(discriminator="kind")]

__all__ = ["AnyTerm", "Category", "Numbers", "Powers", "Product"]
