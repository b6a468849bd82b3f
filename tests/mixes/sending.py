"""A mix's rows as a file, in a format and a style drawn from its seed."""

import csv
import gzip
import io
from random import Random

import numpy as np
import pandas as pd
from scipy import sparse

from fitline import media
from tests.mixes.oracle import KEYS
from tests.mixes.terms import column_of
from tests.tables import FORMATS, workbook

FORMS = [*FORMATS, "source", "npy", "sparse"]
NUMBERS = {"a", "b", "shop_id", "noise", "days", "w", "y"}
# A model remembers these, so an append leaves them out.
REMEMBERED = ("missing_values", "not_missing", "ignore_suffixes", "date_format")
NOT_SPARSE = {"formula", "degree", "interactions", "exposure_column"}
STYLES = {
    "missing_values": ["-999"],
    "not_missing": ["NA"],
    "ignore_suffixes": ["kg"],
    "date_format": "%d/%m/%Y %H:%M %z",
    "decimal": ",",
    "thousands": "'",
}
LAYOUTS = {
    "separator": "|",
    "encoding": "cp1252",
    "header": False,
    "row_names": True,
    "last_row": 1,
}


def spelt(mix):
    """The options, with the terms as a formula if the mix has one."""
    options = dict(mix.options)
    if not mix.spelt_as_formula:
        return options | {"target": "y"}
    target = "log(y)" if options.pop("log_target", False) else "y"
    terms = [":".join(term) for term in mix.terms] + ["0"] * (
        not options.pop("fit_intercept", True)
    )
    effects = (
        f" | {' + '.join(options.pop('absorb'))}" if "absorb" in options and mix.seed % 4 else ""
    )
    return options | {"formula": f"{target} ~ {' + '.join(terms)}{effects}"}


class Sender:
    def __init__(self, mix, folder):
        self.mix, self.folder, random, options = mix, folder, Random(-mix.seed), mix.options
        named = [column for option in KEYS for column in options.get(option, [])]
        named += [options.get(each) for each in ("time_column", "exposure_column")]
        used = [column_of(factor) for term in mix.terms for factor in term]
        spare = mix.spelt_as_formula or {"features", "exclude"} & options.keys()
        wanted = [*used, *named, "noise" if spare else None, "y", options.get("weight_column")]
        self.columns = list(dict.fromkeys(filter(None, wanted)))
        self.form = random.choice([*FORMATS, "csv", "csv", "csv", "xlsx", "source"])
        if NUMBERS.issuperset(self.columns) and "positive" not in options and random.random() < 0.6:
            self.form = "npy"
        if self.form == "npy" and not NOT_SPARSE & spelt(mix).keys() and random.random() < 0.7:
            self.form = "npy" if options.get("missing") == "impute" else "sparse"
        if self.form == "xlsx" and len(mix.first) > 400:
            self.form = "parquet"
        self.style = {name: value for name, value in STYLES.items() if random.random() < 0.15}
        if self.form in ("npy", "sparse"):
            self.style = {"columns": self.columns}
        elif self.form == "csv":
            self.style |= {name: value for name, value in LAYOUTS.items() if random.random() < 0.3}
            if "header" in self.style:
                self.style.pop("row_names", None)
                self.style["columns"] = self.columns
        elif self.form == "xlsx" and random.random() < 0.6:
            self.style["sheet"] = "Sheet"
        self.weights_last = "w" in self.columns and self.form != "source" and random.random() < 0.3
        self.query = {}
        self.zipped, self.as_job = random.random() < 0.15, random.random() < 0.1

    def table(self, rows, columns=None, style=()):
        table = {
            name: rows[name].to_numpy(object, na_value=None).tolist()
            for name in columns or self.columns
        }

        def rewrite(name, cell, gap=None):
            if name in table:
                table[name] = [gap if each is None else cell(each) for each in table[name]]

        rewrite("when", lambda time: time.strftime(dict(style).get("date_format", "%FT%TZ")))
        if "positive" in self.mix.options and self.mix.options.get("loss") == "logistic":
            rewrite("y", lambda yes: "left" if yes else "stayed")
        if "missing_values" in style:
            rewrite("b", float, gap=-999.0)
        if {"decimal", "thousands", "ignore_suffixes"} & set(style):
            rewrite("a", lambda a: f"{a:.4f}" + " kg" * ("ignore_suffixes" in style))
        if "decimal" in style:
            for name in NUMBERS:
                rewrite(name, lambda number: str(number).replace(".", ","))
        return table

    def fit(self, server, name):
        options = spelt(self.mix) | {"name": name}
        return self._send(server, "/jobs" if self.as_job else "/fit", self.mix.first, options)

    def append(self, server, name):
        return self._send(server, f"/models/{name}/append", self.mix.later, {})

    def _send(self, server, path, rows, options):
        form, style, fitting = self.form, dict(self.style), bool(options)
        table = self.table(rows, style=style)
        if "last_row" in style:
            style["last_row"] = len(rows)
        query = options | {k: v for k, v in style.items() if fitting or k not in REMEMBERED}
        if self.weights_last:
            query.pop("weight_column", None)
            query["weights_last"] = True
        if fitting:
            self.query = query
        if form == "source" and fitting:
            folder = self.folder / options["name"]
            folder.mkdir()
            for number, part in enumerate([rows[:33], rows[33:]]):
                content = FORMATS["parquet"][1](self.table(part, style=style))
                (folder / f"{number}.parquet").write_bytes(content)
            query["source"] = folder.name
            return server.http.post(path, json=query)
        if form == "sparse":
            query.pop("target", None)
            query.pop("weight_column", None)
            query.pop("weights_last", None)
            return server.http.post(path, json=query | _sparse(table))
        media_type, content = _written(table, "parquet" if form == "source" else form, style)
        if self.zipped:
            zipped = gzip.compress(content, 1)
            return server.send(path, zipped, media_type, {"Content-Encoding": "gzip"}, **query)
        return server.send(path, content, media_type, **query)


def _sparse(table):
    """It has no way to write a gap."""
    frame = pd.DataFrame(table).dropna()
    labels = {"y": list(frame.pop("y"))} | (
        {"weights": list(frame.pop("w"))} if "w" in frame else {}
    )
    matrix = sparse.csr_array(frame.to_numpy(float))
    parts = {name: getattr(matrix, name).tolist() for name in ("indptr", "indices", "data")}
    return {"X_sparse": parts | {"shape": matrix.shape}, "columns": list(frame)} | labels


def _written(table, form, style):
    if form == "npy":
        np.save(stream := io.BytesIO(), np.array(list(table.values()), float).T)
        return media.NPY, stream.getvalue()
    if "sheet" in style:
        return media.XLSX, workbook(
            table, lambda book: book.create_sheet("Old", 0).append(list(table))
        )
    if form != "csv":
        return FORMATS[form][0], FORMATS[form][1](table)
    lines = list(zip(*table.values(), strict=True))
    lines += [lines[0]] * ("last_row" in style)
    if "row_names" in style:
        lines = [(f"r{number}", *line) for number, line in enumerate(lines)]
    writer = csv.writer(stream := io.StringIO(), delimiter=style.get("separator", ","))
    writer.writerows(lines if "header" in style else [table, *lines])
    return media.CSV, stream.getvalue().encode(style.get("encoding", "utf-8"))
