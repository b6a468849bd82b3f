"""From a table to each store's price elasticity, with pandas and pyfixest."""

import numpy as np
from pyfixest import feols

from benchmarks.adapters.library_app import read_frame


def pyfixest(frame):
    """The categories are absorbed, which is several times as fast as making terms of them."""
    clock = frame.t.dt
    frame["hour_of_week"], frame["month"] = 24 * clock.day_of_week + clock.hour, clock.month
    frame["store"] = frame.store.astype("category")
    frame["log_sales"], frame["log_price"] = np.log(frame.y), np.log(frame.price)
    low, *knots, high = np.quantile(frame.temp, np.linspace(0, 1, 5)).tolist()
    spline = f"cr(temp, knots={knots}, lower_bound={low}, upper_bound={high}, constraints='center')"
    formula = f"log_sales ~ log_price + log_price:store + {spline} | hour_of_week + month + store"
    options = {"copy_data": False, "store_data": False, "lean": True, "fixef_rm": "none"}
    return feols(formula, frame, vcov="iid", **options).coef().filter(like="price").to_numpy()


pyfixest.read = lambda body: (read_frame(body),)
