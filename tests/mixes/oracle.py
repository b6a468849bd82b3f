"""Every kind of model, fitted by dense textbook methods from what the docs say of it."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from tests.mixes.terms import CATEGORIES, Terms, column_of

KEYS = ("group_by", "absorb", "cluster")


def usable(mix, rows):
    """The rows that count, in the order in which they do."""
    options = mix.options
    needed = ["y", *(column for option in KEYS for column in options.get(option, []))]
    if options.get("missing") != "impute":
        needed += [column_of(factor) for term in mix.terms for factor in term]
    rows = rows[rows.w > 0].dropna(subset=list(set(needed)))
    ordered = "time_column" in options and {"split", "half_life", "hac_lags"} & options.keys()
    return rows.sort_values("when") if ordered else rows


def is_textbook(options):
    return "learning_rate" in options or options.get("solver") == "gradient_descent_loop"


def least_squares(X, y, w, penalty=None):
    """Minimise the weighted squared errors + |penalty @ b|²."""
    penalty = np.zeros((0, X.shape[1])) if penalty is None else penalty
    stacked = np.vstack([X * np.sqrt(w)[:, None], penalty])
    return np.linalg.lstsq(stacked, np.r_[y * np.sqrt(w), np.zeros(len(penalty))], rcond=1e-11)[0]


class Oracle:
    """`b` holds the coefficients of the terms, then the intercept or the absorbed effects."""

    def __init__(self, mix, rows, ridge, lasso, parent=None):
        options = self.options = mix.options
        self.ridge, self.lasso, self.parent = ridge, lasso, parent
        self.loss = options.get("loss")
        rows = self.rows = rows.assign(faded=rows.w * self._fading(rows))
        self.terms = Terms(mix, rows, parent.rows if parent else rows)
        self.X, self.y, self.w = self._design(rows), self.target(rows), rows.faded.to_numpy()
        self.lines = {}
        self._parametrize()
        if "group_by" in options:
            self._fit_groups()
        elif self.loss:
            self._reweigh()
        elif is_textbook(options) and not parent:
            self._descend()
        elif lasso or {"bounds", "non_negative"} & options.keys():
            self._constrain()
        else:
            self.b = self._solve(self.y, self.w)

    def target(self, rows):
        return np.log(rows.y.to_numpy()) if "log_target" in self.options else rows.y.to_numpy()

    def fitted(self, rows):
        """On the scale of `target`."""
        lines = [self.lines.get(key, self.b) for key in self._keys(rows)]
        return self._mean(np.sum(self._design(rows) * lines, axis=1), rows)

    def predict(self, rows):
        return np.exp(self.fitted(rows)) if "log_target" in self.options else self.fitted(rows)

    @property
    def determined(self):
        """Whether the rows settle every prediction, and not only their own."""
        spare = len(self.options.get("absorb", [0])) - 1
        parts = [self.X] if "shrink" in self.options else self._by_group(self.X).values()
        return all(np.linalg.matrix_rank(X, 1e-3) == X.shape[1] - spare for X in parts)

    def _keys(self, rows):
        columns = self.options.get("group_by")
        return (
            list(zip(*(rows[each] for each in columns), strict=True))
            if columns
            else [()] * len(rows)
        )

    def _by_group(self, values):
        codes, keys = pd.factorize(pd.Series(self._keys(self.rows)))
        return {key: values[codes == code] for code, key in enumerate(keys)}

    def _fading(self, rows):
        later = rows.groupby(self.options.get("group_by") or np.zeros(len(rows))).cumcount(False)
        return 0.5 ** (later / self.options.get("half_life", np.inf))

    def _design(self, rows):
        parts = [self.terms.matrix(rows)]
        for column in self.options.get("absorb", []):
            shares = self.rows.groupby(column).w.sum() / self.rows.w.sum()
            dummies = rows[column].to_numpy()[:, None] == shares.index.to_numpy()
            parts.append(np.where(dummies.any(axis=1)[:, None], dummies, shares))
        if len(parts) == 1 and self.options.get("fit_intercept", True):
            parts.append(np.ones((len(rows), 1)))
        return np.hstack(parts)

    def _parametrize(self):
        """The penalty is on `scales` times θ, where b = `to_b` @ θ."""
        names, width = self.terms.names, self.X.shape[1]
        self.to_b, self.scales = np.eye(width), 1.0 * (np.arange(width) < len(names))
        if not self.options.get("standardize", bool({"lasso", "tune_lasso"} & self.options.keys())):
            return
        for name, column in self.terms.columns(self.rows, whole=True).items():
            is_flag = ":" not in name and name.startswith((*CATEGORIES.values(), "b[missing]"))
            scale = 1 if is_flag else np.sqrt(np.cov(column, aweights=self.w, ddof=0))
            if name in names:
                self.scales[names.index(name)] = scale
            else:
                as_terms = least_squares(self.X, column, self.w).round(9)
                self.to_b, self.scales = np.c_[self.to_b, as_terms], np.r_[self.scales, scale]

    def _solve(self, y, w, X=None):
        X, penalty = (
            np.array(self.X if X is None else X),
            np.sqrt(self.ridge) * np.diag(self.scales),
        )
        enough = 2 + self.options.get("fit_intercept", True)
        for place, name in enumerate(self.terms.names):
            # A power that the lower ones already give gets 0, even with ridge.
            if name.endswith("^2") and len(np.unique(X[:, place - 1])) < enough:
                X[:, place] = 0
        return self.to_b @ least_squares(X @ self.to_b, y, w, penalty)

    def leave_one_out(self, ridge):
        Z = self.X @ self.to_b
        solving = np.linalg.pinv(Z.T * self.w @ Z + ridge * np.diag(self.scales**2)) @ Z.T * self.w
        errors = (self.y - Z @ (solving @ self.y)) / (1 - np.sum(Z * solving.T, axis=1))
        return np.average(errors**2, weights=self.w)

    def _descend(self):
        rate, self.b = self.options.get("learning_rate", 0.01), np.zeros(self.X.shape[1])
        penalized, lengths = np.arange(len(self.b)) < len(self.terms.names), []
        for _ in range(self.options["max_iterations"]):
            pull = (
                self.X.T @ (self.w * (self.X @ self.b - self.y)) + self.ridge * penalized * self.b
            )
            lengths.append(np.linalg.norm(pull))
            if lengths[-1] <= self.options.get("tolerance", 1e-10) * lengths[0]:
                break
            self.b = self.b - rate * pull / self.w.sum()

    def _constrain(self):
        """A quadratic programme in the positive and negative parts of θ."""
        count, total = len(self.terms.names), self.w.sum()
        low = np.full(count, 0.0 if "non_negative" in self.options else -np.inf)
        high = np.full(count, np.inf)
        for bound in self.options.get("bounds", []):
            name, value = bound.replace(">=", "<=").split("<=")
            (low if ">=" in bound else high)[self.terms.names.index(name)] = float(value)
        split = np.c_[np.eye(len(self.scales)), -np.eye(len(self.scales))]
        to_b, shrunk = self.to_b @ split, self.scales[:, None] * split
        Z = self.X @ to_b
        square = (Z.T * self.w @ Z + self.ridge * shrunk.T @ shrunk) / total
        line = (self.lasso * np.tile(self.scales, 2) - 2 * Z.T @ (self.w * self.y)) / total
        limited = np.isfinite(low) | np.isfinite(high)
        limits = [(to_b[:count][limited], low[limited], high[limited])] if limited.any() else []
        self.b = (
            to_b
            @ optimize.minimize(
                lambda x: (x @ square @ x + line @ x, 2 * square @ x + line),
                np.zeros(len(line)),
                jac=True,
                method="SLSQP",
                bounds=optimize.Bounds(0, np.inf),
                constraints=[optimize.LinearConstraint(*each) for each in limits],
                options={"ftol": 1e-16, "maxiter": 2000},
            ).x
        )

    def _mean(self, line, rows):
        if self.loss == "poisson":
            return np.exp(line) * (rows.days.to_numpy() if "exposure_column" in self.options else 1)
        return special.expit(line) if self.loss == "logistic" else line

    def _slopes(self):
        """Each row's score, and how fast it changes with the row's line."""
        mean = self._mean(self.X @ self.b, self.rows)
        errors = self.y - mean
        if self.loss == "huber":
            scale = np.median(np.abs(errors).repeat(self.rows.w)) / stats.norm.ppf(0.75)
            trust = 1 / np.maximum(1, np.abs(errors) / (1.345 * scale))
            return trust * errors, trust
        return errors, {"logistic": mean * (1 - mean), "poisson": mean}.get(self.loss, 1.0)

    def _reweigh(self):
        self.b = self._solve(self.y if self.loss == "huber" else 0 * self.y, self.w)
        for _ in range(200):
            score, slope = self._slopes()
            before, self.b = self.b, self._solve(self.X @ self.b + score / slope, self.w * slope)
            if np.abs(self.b - before).max() < 1e-10:
                return

    def _fit_groups(self):
        groups = self._by_group(np.c_[self.X, self.y, self.w])
        if "shrink" not in self.options:
            self.b = self._solve(self.y, self.w)
            self.lines = {k: self._solve(g[:, -2], g[:, -1], g[:, :-2]) for k, g in groups.items()}
            return
        grams = np.array([g[:, :-1].T * g[:, -1] @ g[:, :-1] for g in groups.values()])
        if self.parent:
            self.b, self.spread = self.parent.b, self.parent.spread
        else:  # A faded row counts for its share of a row.
            self.b, self.spread = _mixed(grams, self._fading(self.rows).sum())
        for key, gram in zip(groups, grams, strict=True):
            A, pull = gram[:-1, :-1], gram[:-1] @ np.r_[-self.b, 1]
            step = np.linalg.solve(np.eye(len(A)) + A @ self.spread, pull)
            self.lines[key] = self.b + self.spread @ step

    def std_errors(self):
        """Of the terms, without a penalty, groups or fading. None if the rows leave it in doubt."""
        options, (n, _) = self.options, self.X.shape
        score, slope = self._slopes()
        bread = np.linalg.pinv(self.X.T * (self.w * slope) @ self.X, 1e-12)
        pulls, used = self.X @ bread * (self.w * score)[:, None], np.linalg.matrix_rank(self.X)
        if used == n:
            return None
        if "cluster" in options:
            covariance = self._clustered(
                pulls[:, : len(self.terms.names) + ("absorb" not in options)], used
            )
        elif "hac_lags" in options:
            covariance = pulls.T @ pulls
            for lag in range(1, options["hac_lags"] + 1):
                lagged = (1 - lag / (options["hac_lags"] + 1)) * pulls[lag:].T @ pulls[:-lag]
                covariance += lagged + lagged.T
        elif options.get("robust_errors", self.loss == "poisson"):
            if not self.loss:
                leverage = self.w * np.sum(self.X @ bread * self.X, axis=1)
                if leverage.max() > 0.999:
                    return None
                pulls /= 1 - leverage[:, None]
            covariance = pulls.T @ pulls
        else:
            covariance = bread * (1 if self.loss else self.w @ score**2 / (n - used))
        return np.sqrt(np.diag(covariance)[: len(self.terms.names)])

    def _clustered(self, pulls, used):
        rows, columns = self.rows, self.options["cluster"]

        def meat(by):
            sums = pd.DataFrame(pulls, rows.index).groupby([rows[each] for each in by]).sum()
            return sums.to_numpy().T @ sums.to_numpy()

        total = sum(meat([each]) for each in columns) - (meat(columns) if columns[1:] else 0)
        values, vectors = np.linalg.eigh(total)
        nested = set(columns) & set(self.options.get("absorb", []))
        used -= sum(rows[each].nunique() - 1 for each in nested)
        count, n = min(rows[each].nunique() for each in columns), len(rows)
        return vectors * values.clip(0) @ vectors.T * count / (count - 1) * (n - 1) / (n - used)


def _mixed(grams, n):
    """The mean line, and the lines' covariance over σ², by maximum likelihood."""
    p = grams.shape[1] - 1

    def profile(root):
        root = root.reshape(p, p)
        cross = grams[:, :, :-1] @ root
        inner = np.eye(p) + root.T @ cross[:, :-1]
        whitened = grams - cross @ np.linalg.solve(inner, cross.mT)
        total = whitened.sum(axis=0)
        away = np.r_[-np.linalg.solve(total[:-1, :-1], total[:-1, -1]), 1]
        sse, pulls = away @ total @ away, whitened[:, :-1] @ away
        slope = 2 * (total[:-1, :-1] - n / sse * pulls.T @ pulls) @ root
        return np.linalg.slogdet(inner)[1].sum() + n * np.log(sse), slope.ravel(), -away[:-1]

    root = optimize.minimize(lambda x: profile(x)[:2], np.eye(p).ravel(), jac=True, tol=1e-8).x
    return profile(root)[2], root.reshape(p, p) @ root.reshape(p, p).T
