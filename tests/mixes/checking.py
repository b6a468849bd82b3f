"""One mix's life on a server, held against the oracle at each step."""

import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

from tests.mixes.oracle import Oracle, is_textbook, usable
from tests.mixes.rules import LASSO, conflicts
from tests.servers import expect, refusal, wait_until

PENALTIES = {*LASSO.split(), "ridge", "tune_ridge"}


class Trial:
    def __init__(self, server, mix, sender):
        self.server, self.mix, self.sender, self.options = server, mix, sender, mix.options
        self.name = f"mix-{mix.seed}"
        # The oracle's own optimisers stop sooner than the direct methods do.
        self.tolerance = 2e-4 if {"shrink", *LASSO.split()} & self.options.keys() else 1e-6
        self.checked = set()

    def fit(self):
        """Whether the mix was accepted."""
        response = self.sender.fit(self.server, self.name)
        if response.status_code == 202:
            job = wait_until(lambda: self._finished(response.headers["location"]))
            reply = job["result" if job["status"] == "succeeded" else "error"]
        else:
            reply = response.json()
        if expected := conflicts(self.options):
            assert reply.get("status") == 422, f"{expected} was not refused"
            assert any(all(name in reply["detail"] for name in names) for names in expected), reply
            return False
        # Where the terms predict nothing, the best ridge is too large for any drawn step.
        if self.options.get("tune_ridge") and reply.get("code") == "diverged":
            assert "learning_rate" in reply["detail"]
            return False
        assert "model" in reply, reply
        self.ridge, self.lasso = reply["options"]["ridge"], reply["options"].get("lasso", 0)
        for name in ("ridge", "lasso"):
            assert f"tune_{name}" in self.options or getattr(self, name) == self.options.get(
                name, 0
            )
        rows = usable(self.mix, self.mix.first)
        held = self._held_out(rows)
        self.oracle = self._oracle(rows if "refit" in self.options else rows[~held])
        self._compare(reply, self.oracle)
        self._compare_summary()
        self._compare_hold_out(reply, rows, held)
        self._compare_folds(reply)
        self._compare_tuning(reply)
        assert bool(reply.get("history")) == ("history" in self.options)
        assert reply["solver"]["used"] == self.options.get("solver", reply["solver"]["used"])
        return True

    def copy(self):
        document = self.server.http.get(f"/models/{self.name}/export").content
        kept = json.loads(document)["statistics"].get("sample")
        assert bool(kept) == ("keep_sample" in self.options)
        expect(
            self.server.send("/import", document, "application/json", name=f"{self.name}-copy"), 201
        )
        self.answers = self._answers(self.name)
        assert self._answers(f"{self.name}-copy") == self.answers

    def after_restart(self):
        for name in (self.name, f"{self.name}-copy"):
            assert self._answers(name) == self.answers
        options, later = self.options, usable(self.mix, self.mix.later)
        responses = [
            self.sender.append(self.server, each) for each in (self.name, f"{self.name}-copy")
        ]
        if {"cluster", "hac_lags", "loss"} & options.keys() or options.get("absorb", [])[1:]:
            for response in responses:
                refusal(response, 409, "cannot_append")
            return
        rows = pd.concat([self.oracle.rows, later])
        oracle = Oracle(self.mix, rows, self.ridge, self.lasso, parent=self.oracle)
        for response in responses:
            self._compare(expect(response, 201), oracle)
        versions = expect(self.server.http.get(f"/models/{self.name}/versions"), 200)["versions"]
        assert len(versions) == options.get("keep_versions", 2)
        self.checked.add("append")

    def _finished(self, address):
        job = expect(self.server.http.get(address), 200)
        return job if job["status"] in ("succeeded", "failed") else None

    def _oracle(self, rows, lasso=None):
        return Oracle(self.mix, rows, self.ridge, self.lasso if lasso is None else lasso)

    def _close(self, actual, expected, what):
        assert_allclose(
            np.array(actual, float), expected, self.tolerance, self.tolerance, err_msg=what
        )

    def _predict(self, model, rows, **options):
        table = self.sender.table(rows, [each for each in self.sender.columns if each not in "yw"])
        body = {"X": list(zip(*table.values(), strict=True)), "columns": list(table)}
        body |= {"model": model, "unseen_levels": "average"} | options
        return self.server.http.post("/predict", json=body)

    def _answers(self, name):
        """All that the model says, refusals included, less its name and the time taken."""
        responses = [
            self.server.http.get(f"/models/{name}/summary"),
            self._predict(name, self.mix.fresh, explain=True, check_range=True),
            self._predict(name, self.mix.fresh, interval="prediction"),
        ]
        assert all(response.status_code < 500 for response in responses)
        unlike = ("model", "timing", "detail")
        return [{k: v for k, v in each.json().items() if k not in unlike} for each in responses]

    def _compare(self, reply, oracle):
        assert reply["rows"] == len(oracle.rows)
        assert sorted(reply["terms"]) == sorted(oracle.terms.names)
        rows = oracle.rows.iloc[:: len(oracle.rows) // 40 + 1]
        if oracle.determined:
            rows = pd.concat([rows, self.mix.fresh])
            ours = dict(zip(reply["terms"], reply["coefficients"], strict=True))
            names = oracle.terms.names
            if not oracle.lasso:  # With a lasso, several sets of coefficients can be the best.
                self._close([ours[name] for name in names], oracle.b[: len(names)], "coefficients")
            self.checked.add("new rows")
        predictions = expect(self._predict(reply["model"], rows), 200)["predictions"]
        self._close(predictions, oracle.predict(rows), f"predictions of {reply['model']}")
        mse = np.average((oracle.fitted(oracle.rows) - oracle.y) ** 2, weights=oracle.w)
        self._close(reply["metrics"]["train"]["mse"], mse, f"training error of {reply['model']}")

    def _compare_summary(self):
        options = self.options
        summary = expect(self.server.http.get(f"/models/{self.name}/summary"), 200)
        errors = {each["term"]: each["std_error"] for each in summary["estimates"]}
        if PENALTIES & options.keys():
            assert not self.ridge + self.lasso or set(errors.values()) == {None}
            return
        if {"group_by", "half_life"} & options.keys() or options.get("loss") == "huber":
            return
        exact = self.oracle.determined and not is_textbook(options)
        if exact and (expected := self.oracle.std_errors()) is not None:
            ours = [errors[name] for name in self.oracle.terms.names]
            self._close(ours, expected, "standard errors")
            self.checked.add("standard errors")

    def _held_out(self, rows):
        """The docs leave a random choice open, so a simpler fit with the same split reveals it."""
        options, size = self.options, self.options.get("test_size", 0)
        size = size if size >= 1 else int(np.ceil(size * len(rows)))
        if not size or ("split" in options and "cluster" not in options):
            return np.arange(len(rows)) >= len(rows) - size
        units = rows[options["cluster"][0]] if "cluster" in options else rows.index.astype(str)
        body = {
            "X": list(zip(rows.a, units, rows.index, strict=True)),
            "columns": ["a", "unit", "when"],
        }
        asked = {
            name: options[name]
            for name in ("test_size", "seed", "split", "time_column")
            if name in options
        }
        asked |= {"cluster": ["unit"]} if "cluster" in options else {}
        probe = self.server.fit(
            **body, **asked, y=list(rows.noise), features=["a"], absorb=["unit"]
        )["model"]
        known = self.server.predict(**body, model=probe, invalid_rows="return_null")["predictions"]
        held = np.array([each is None for each in known])
        assert "cluster" in options or held.sum() == size
        return held

    def _error(self, predictions, targets, rows):
        return np.sqrt(np.average((predictions - targets) ** 2, weights=rows.w))

    def _compare_hold_out(self, reply, rows, held):
        test = reply["metrics"].get("test")
        assert bool(test) == held.any()
        tuned_apart = "refit" in self.options and {"tune_ridge", "tune_lasso"} & self.options.keys()
        if test and not tuned_apart and (oracle := self._oracle(rows[~held])).determined:
            error = self._error(oracle.predict(rows[held]), rows.y[held], rows[held])
            self._close(test["rmse"], error, "held-out error")
            self.checked.add("hold-out")

    def _compare_folds(self, reply):
        options, whole = self.options, self.oracle
        count = options.get("cv", 5 * ("tune_lasso" in options))
        errors = (reply["metrics"].get("cv") or {"folds": []})["folds"]
        assert len(errors) == count
        forward = options.get("split") == "forward"
        if not count or "split" not in options or "cluster" in options:
            return
        if ("half_life" in options and not forward) or is_textbook(options):
            return
        folds = (TimeSeriesSplit if forward else KFold)(count).split(whole.rows)
        for error, (training, scored) in zip(errors, folds, strict=True):
            training, scored = whole.rows.iloc[training], whole.rows.iloc[scored]
            share = self._oracle(training, 0).w.sum() / whole.w.sum() if self.lasso else 0
            if (oracle := self._oracle(training, self.lasso * share)).determined:
                ours = self._error(oracle.fitted(scored), oracle.target(scored), scored)
                self._close(error, ours, "a fold's error")
                self.checked.add("folds")

    def _compare_tuning(self, reply):
        if "tune_lasso" in self.options:
            assert self.lasso == reply["path"]["lasso"][np.argmin(reply["path"]["mse"])]
        if "tune_ridge" in self.options:
            least = min(map(self.oracle.leave_one_out, np.logspace(-2, 4, 13)))
            assert self.oracle.leave_one_out(self.ridge) <= least * 1.001
