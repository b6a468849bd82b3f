"""From a table to each store's price elasticity, with pandas and a formula interface."""

import numpy as np
from pyfixest import feols
from statsmodels.formula.api import ols

from benchmarks.adapters.library_app import read_frame


def _prepare(frame):
    """Adds the columns that the formulas name, and gives the spline's term."""
    clock = frame.t.dt
    frame["hour_of_week"], frame["month"] = 24 * clock.day_of_week + clock.hour, clock.month
    frame["store"] = frame.store.astype("category")
    frame["log_sales"], frame["log_price"] = np.log(frame.y), np.log(frame.price)
    low, *knots, high = np.quantile(frame.temp, np.linspace(0, 1, 5)).tolist()
    return f"cr(temp, knots={knots}, lower_bound={low}, upper_bound={high}, constraints='center')"


def statsmodels(frame):
    formula = f"log_sales ~ log_price * store + {_prepare(frame)} + C(hour_of_week) + C(month)"
    return ols(formula, frame, hasconst=True).fit().params.filter(like="price").to_numpy()


def pyfixest(frame):
    """The categories are absorbed, which is several times as fast as making terms of them."""
    terms = f"log_price + log_price:store + {_prepare(frame)} | hour_of_week + month + store"
    options = {"copy_data": False, "store_data": False, "lean": True, "fixef_rm": "none"}
    fit = feols(f"log_sales ~ {terms}", frame, vcov="iid", **options)
    return fit.coef().filter(like="price").to_numpy()


statsmodels.read = pyfixest.read = lambda body: (read_frame(body),)
