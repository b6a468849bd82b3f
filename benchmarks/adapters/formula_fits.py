"""From a Parquet file to each store's price elasticity, with pandas and a formula interface."""

import numpy as np
import pandas as pd


def _read(path):
    frame = pd.read_parquet(path)
    clock = frame.t.dt
    frame["hour_of_week"], frame["month"] = 24 * clock.day_of_week + clock.hour, clock.month
    frame["store"] = frame.store.astype("category")
    low, *knots, high = np.quantile(frame.temp, np.linspace(0, 1, 5)).tolist()
    bounds = f"lower_bound={low}, upper_bound={high}"
    return frame, f"cr(temp, knots={knots}, {bounds}, constraints='center')"


def _elasticities(coefficients):
    return coefficients.filter(like="price").to_numpy()


def statsmodels(path):
    from statsmodels.formula.api import ols

    frame, spline = _read(path)
    terms = f"np.log(price) * store + {spline} + C(hour_of_week) + C(month)"
    return _elasticities(ols(f"np.log(sales) ~ {terms}", frame, hasconst=True).fit().params)


def pyfixest(path):
    """The categories are absorbed, which is several times as fast as making terms of them."""
    from pyfixest import feols

    frame, spline = _read(path)
    frame["log_sales"], frame["log_price"] = np.log(frame.sales), np.log(frame.price)
    formula = f"log_sales ~ log_price + log_price:store + {spline} | hour_of_week + month + store"
    options = {"copy_data": False, "store_data": False, "lean": True, "fixef_rm": "none"}
    return _elasticities(feols(formula, frame, vcov="iid", **options).coef())


def _warmed(fit):
    def prepare(path, small):
        fit(small)
        return (path,)

    return prepare


statsmodels.prepare, pyfixest.prepare = _warmed(statsmodels), _warmed(pyfixest)
