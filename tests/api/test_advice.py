"""One refusal is enough to learn the options, and following its advice works."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

from tests.oracles import theta_of
from tests.servers import expect, refusal

SETTING = re.compile(r"""\b([a-z_]+)=('[^']*'|"[^"]*"|\w+)""")


def advice_in(response):
    """The options that a refusal spells out. Where it offers a choice, the first."""
    detail = re.split(r", or else |; or ", refusal(response, 422)["detail"])[0]
    options = {}
    for option, value in SETTING.findall(detail):
        options.setdefault(option, []).append(
            ast.literal_eval(value) if value[0] in "'\"" else value
        )
    assert options, detail
    return options


def lines(header, row, count=24):
    return "\n".join([header, *map(row, range(1, count + 1))]) + "\n"


# Once read as advised, each has y = 2 x.
FITS = {
    "a gap mark in row 1": "x,y\n:,1\n1,2\n2,4\n3,6\n",
    "a gap mark in the target": "x,y\n1,2\n2,..\n3,6\n4,-\n5,10\n",
    "a row of units": "x,y\nkm,EUR\n1,2\n2,4\n3,6\n",
    "a repeated header": "x,y\n1,2\n2,4\nx,y\n3,6\n",
    "gap marks far apart": "x,y\n***,1\n" + "1,2\n2,4\n" * 20_000 + "3,n.a.\n",
    "units": lines("x,y", lambda k: f"{k} kg,{2 * k}cm"),
    "flags": "x,y\n1 b,2\n2,4 p\n: ,1\n3,6\n4 e,8\n",
    "magnitudes": lines("x,volume,y", lambda k: f"{k},{k * k}.5 {'KM'[k % 2]},{2 * k}"),
    "mostly one word": lines("x,z,y", lambda k: f"{k},{k if k < 4 else 'none'},{2 * k}"),
    "two currencies": lines("x,z,y", lambda k: f"{k},{'$£'[k % 2]}{k * k},{2 * k}"),
    "commas that may group": 'x,y\n"1,200",2400\n900,1800\n',
    "dots that may group": "x;y\n1.200;2400\n900;1800\n",
    "row names from R": '"x" "y"\n"1" 1 2\n"2" 2 4\n"3" 4 8\n'.replace(" ", ","),
    "row names and spaces from R": '"x" "y"\n"1" 1 2\n"2" 2 4\n"3" 4 8\n',
    "a second table": "x,y\n1,2\n2,4\n\n3,6\n\nYearly figures\nx,y\n10,1\n20,7\n\nCopyright\n",
    "a gap mark in a date": "x,y\n1970-01-02,2\n-,1\n1970-01-04,6\n1970-01-05,8\n",
    "a top group": lines("x,z,y", lambda k: f"{k},{['1', '2', '3', '4+'][k % 4]},{2 * k}"),
    "dots that may group, far down": lines("x,y", lambda k: f"{k},{2 * k}", 999) + "1.200,2400\n",
    "spaces": "x   y\n1   2\n20  40\n3   6\n",
    "only a date, and gaps": "x,y\n1970-01-02,2\n1970-01-03,.\n1970-01-04,6\n1970-01-05,8\n",
    "only an id": "x_id,y\n1,2\n2,4\n",
    "look-alike levels": "x,g,y\n1,Co,2\n2,Co.,4\n3,Co,6\n5,Co.,10\n",
    "NA among codes": "x,g,y\n1,EU,2\n2,NA,4\n3,EU,6\n5,NA,10\n",
    "a column of gaps": lines("x,z,y", lambda k: f"{k},{k * k if k < 4 else ''},{2 * k}"),
    "NA for none": lines("x,z,y", lambda k: f"{k},{'Pave' if k < 4 else 'NA'},{2 * k}"),
    "a target of gaps": lines("x,y", lambda k: f"{k},{2 * k if k < 4 else ''}"),
    "a gap mark and a column of gaps": lines(
        "x,z,y", lambda k: f"{k},{k * k if k < 4 else ''},{2 * k if k > 1 else '-'}"
    ),
}


@pytest.mark.parametrize("case", FITS)
def test_following_the_advice_fits(server, name, case):
    known = {"features": "x"} if "in a date" in case else {}
    options = known | advice_in(server.send("/fit", FITS[case], target="y", **known))

    model = expect(server.send("/fit", FITS[case], target="y", name=name, **options), 201)

    assert theta_of(model)[:2] == pytest.approx([0, 2], abs=1e-9)


PREDICTS = {
    "a gap mark": ("x0\n:\n2\n", {"invalid_rows": "return_null"}, [None, 4]),
    "a gap": ("x0,z\n,a\n2,b\n", {}, [None, 4]),
    "a unit": ("x0\n2 kg\n", {}, [4]),
    "doubtful commas": ('x0\n"1,200"\n', {}, [2400]),
    "other names": ("a\n2\n", {}, [4]),
}


@pytest.mark.parametrize("case", PREDICTS)
def test_following_the_advice_predicts(server, name, case):
    content, given, expected = PREDICTS[case]
    server.fit(X=[[0], [1]], y=[0, 2], name=name)

    options = advice_in(server.send("/predict", content, model=name, **given))

    reply = expect(server.send("/predict", content, model=name, **given, **options), 200)
    assert reply["predictions"] == expected


def test_no_advice_drops_what_a_number_means(server):
    for odd in ("20.00 DR", "2K", "4+"):
        assert advice_in(server.send("/fit", f"x,y\n1,2\n{odd},3\n3,5\n", target="y")) == {
            "categorical": ["x"]
        }


def test_yes_and_no_are_sent_the_way_that_works(server, name):
    table = "x,y\n1,{0}\n2,{1}\n3,{0}\n"
    server.fit(X=[[False], [True]], y=[0, 2], name=name)

    problem = refusal(server.send("/fit", table.format("Yes", "No"), target="y"), 422)
    refusal(server.send("/predict", "x0\nyes\n", model=name), 422, None, "true or false")

    assert "true and false" in problem["detail"]
    assert "categorical" not in problem["detail"]
    expect(server.send("/fit", table.format("true", "false"), target="y"), 201)
    assert expect(server.send("/predict", "x0\ntrue\n", model=name), 200)["predictions"] == [2]


CARS = ["mpg", "cylinders", "size", "power", "weight", "acceleration", "year", "origin", "name"]
# The target, what only the caller can know, how pandas reads the file, and the usable rows.
PUBLISHED = {
    "AmesHousing.tsv": (
        "SalePrice",
        {},
        {"sep": "\t", "keep_default_na": False, "na_values": ""},
        677,
    ),
    "auto-mpg.data": (
        "mpg",
        {"columns": CARS},
        {"sep": r"\s+", "names": CARS, "na_values": "?"},
        392,
    ),
    "DGS10.csv": ("DGS10", {}, {"na_values": ".", "parse_dates": ["DATE"]}, 122),
    "gistemp.csv": ("J-D", {}, {"skiprows": 1, "na_values": "***"}, 136),
    "tec00114.tsv": ("2012", {}, {"sep": "\t", "na_values": ": "}, 39),
}


@pytest.mark.parametrize("file", PUBLISHED)
def test_published_files_fit_after_one_refusal(server, reference_data, name, file):
    target, known, reading, rows = PUBLISHED[file]
    path = reference_data / "published" / file
    upload = {"file": (file, path.read_bytes())}

    def post(route, **options):
        return server.http.post(route, files=upload, data=known | options)

    options = advice_in(post("/fit", target=target))
    model = expect(post("/fit", target=target, name=name, **options), 201)
    layout = {key: value for key, value in options.items() if key == "separator"}
    reply = expect(post("/predict", model=name, invalid_rows="return_null", **layout), 200)

    frame = pd.read_csv(path, **reading).rename(columns=str.strip)
    frame = frame.replace(r"^(\d+) b?$", r"\1", regex=True)[[*model["features"], target]]
    frame = frame.apply(lambda c: pd.to_numeric(c) if c.name.isdigit() else c).dropna()
    frame = frame.apply(lambda c: (c - c.min()).dt.days if c.dtype.kind == "M" else c)
    X = pd.get_dummies(frame.drop(columns=target)).assign(one=1).to_numpy(float)
    X /= np.linalg.norm(X, axis=0) + 1e-300
    fitted = X @ np.linalg.lstsq(X, frame[target], rcond=1e-11)[0]
    assert model["rows"] == len(frame) == rows
    found = np.array(reply["predictions"], float)[frame.index]
    np.testing.assert_allclose(found, fitted, rtol=1e-7, atol=1e-9)


def test_a_target_of_typed_dates_is_refused_as_dates(server):
    frame = pd.DataFrame({"x": [1, 2, 3], "sold": pd.date_range("2024-01-01", periods=3)})
    reply = server.send("/fit", frame.to_parquet(), "application/vnd.apache.parquet", target="sold")

    refusal(reply, 422, "not_a_number", "'sold'", "A date is not a number")
