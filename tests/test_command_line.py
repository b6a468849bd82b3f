import gzip
import io
import json
import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress

import pytest

from service.cli.main import main
from service.cli.option_flags import with_flags
from tests.servers import COMMAND, free_port


@pytest.fixture
def run(server, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("FITLINE_URL", server.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "homes.csv").write_text(
        "id,size,town,price\n1,1,a,12\n2,2,b,19\n3,3,a,16\n4,4,b,23\n"
    )

    def call(command, code=0):
        assert main(command.split()) == code
        output = capsys.readouterr()
        return [line.split() for line in output.out.splitlines()], output.err

    return call


def test_fit_predict_and_list(run, name, tmp_path):
    table, _ = run(f"fit homes.csv --target price --exclude id --name {name}")
    assert table[3:6] == [["intercept", "10"], ["size", "2"], ["town[b]", "5"]]

    assert run(f"predict {name} homes.csv --keep id")[0][:2] == [["id", "prediction"], ["1", "12"]]
    run(f"predict {name} homes.csv -o out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ['"prediction"', "12", "19", "16", "23"]
    assert run(f"models --prefix {name}")[0][1][:4] == [f"{name}@1", "price", "4", "2"]
    assert ["mae", "0"] in run(f"evaluate {name} homes.csv")[0]
    assert run(f"append {name} homes.csv")[0][0][:4] == [f"{name}@2:", "price", "from", "8"]
    assert ["df_residual", "5"] in run(f"summary {name}")[0]
    assert "80%" in run(f"summary {name} --level 0.8")[0][0]
    run(f"alias {name}@1 live")
    run(f"delete {name}@2")
    assert run(f"versions {name}")[0][-1] == ["live", "1"]


def test_log_units_and_an_uncentred_r2_are_labelled(run, name, tmp_path):
    rows = "".join(f"{k},{1 + k * k % 5}\n" for k in range(12))
    (tmp_path / "log.csv").write_text("x,y\n" + rows)

    def text(command):
        return " ".join(word for line in run(command)[0] for word in line)

    fit = f"fit log.csv --target y --test-size 3 --cv 3 --name {name}"
    assert "(" not in text(fit) + text(f"summary {name}")
    shown = text(f"{fit} --log-target --no-fit-intercept")
    for label in ("train (log units, uncentred R²)", "test (target's units)", "cv (log units)"):
        assert label in shown
    assert "statistic (log units, uncentred R²)" in text(f"summary {name}")
    assert text(f"versions {name}").count("(log units") == 1
    assert "(log units, uncentred R²)" in text(f"models --prefix {name}")


def test_json_output(run):
    words, _ = run("fit homes.csv --target price --features size --no-fit-intercept --json")

    assert json.loads("".join(map("".join, words)))["coefficients"] == [pytest.approx(190 / 30)]


def test_compare_prints_the_table_and_saves_the_chart(run, tmp_path):
    table, _ = run("compare homes.csv --target price --features size --chart times.svg")

    assert table[0] == ["gradient_descent_loop", "gradient_descent", "closed_form"]
    assert list(map(float, table[2][1:])) == pytest.approx([3, 3, 3], rel=1e-6)
    assert "Vectorized descent" in (tmp_path / "times.svg").read_text()


def test_a_dash_is_standard_input_or_output(run, name, tmp_path, monkeypatch):
    def piped(data):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))

    rows = (tmp_path / "homes.csv").read_bytes()
    piped(rows)
    assert ["size", "2"] in run(f"fit - --target price --name {name}")[0]
    piped(gzip.compress(rows))
    printed, _ = run(f"predict {name} - --input-format csv.gz -o -")
    assert printed == [['"prediction"'], ["12"], ["19"], ["16"], ["23"]]
    assert "standard input" in run(f"predict {name} homes.csv --input-format tsv", 1)[1]
    assert "format of stdin.zzz is not known" in run(f"predict {name} - --input-format zzz", 1)[1]
    monkeypatch.setattr("sys.stdin", None)
    assert "Standard input is closed" in run(f"predict {name} -", 1)[1]


def test_one_model_is_shown_exported_and_imported(run, name, tmp_path):
    fitted, _ = run(f"fit homes.csv --target price --name {name}")
    assert run(f"show {name}")[0] == fitted

    run(f"export-model {name} one.json")
    assert run(f"import-model one.json --name {name}.copy")[0][1:] == fitted[1:]
    run(f"export-model {name} one.onnx")
    assert b"predictions" in (tmp_path / "one.onnx").read_bytes()
    assert not (tmp_path / "one.onnx").read_bytes().startswith(b"{")


def test_groups_hypotheses_and_rankings(run, name, tmp_path):
    run(f"fit homes.csv --target price --features size --group-by town --name {name}.towns")
    assert run(f"coefficients {name}.towns --group b")[0][2][:3] == ["b", "size", "2"]
    run(f"coefficients {name}.towns -o all.csv")
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 5

    run(f"fit homes.csv --formula price~size --name {name}")
    # The slope is 3, with a standard error of sqrt(10 / 5).
    assert run(f"test {name} size=1")[0][3][1:4] == ["3", "1.41421", "1.41421"]
    ranking, _ = run(f"evaluate {name} homes.csv --against {name}.towns")
    assert [line[0] for line in ranking[3:]] == [f"{name}.towns@1", f"{name}@1"]


def test_help_lists_the_common_flags_first_and_leaves_none_ungrouped(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    text = capsys.readouterr().out

    assert text.index("--target") < text.index("--lasso") < text.index("--encoding")
    assert "more options" not in text


def test_exit_codes(run):
    assert "Did you mean 'price'" in run("fit homes.csv --target prize", 1)[1]
    assert "absent.csv" in run("fit absent.csv --target price", 2)[1]
    assert "no model" in run("predict nobody homes.csv", 3)[1]
    assert "fitline serve" in run(f"models --url http://127.0.0.1:{free_port()}", 5)[1]


def test_a_terminal_shows_upload_progress_and_no_escape_codes_from_the_data(server, tmp_path):
    (tmp_path / "big.csv").write_text("x\x1b]0;title\x07,y\n" + "1,2\n3,5\n" * 400_000)
    screen, terminal = pty.openpty()
    command = [*COMMAND, "fit", tmp_path / "big.csv", "--target", "y", "--url", server.url]

    process = subprocess.Popen(
        command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(screen, 4096):
            shown += data

    assert process.wait() == 0
    assert b"Uploading" in shown
    assert b"x\\x1b]0;title\\x07" in shown


def test_advice_names_flags_that_can_be_pasted(run, tmp_path):
    (tmp_path / "odd.csv").write_text("x,y\n1,2\n2,4\nn.k.,5\n3,7\n")

    _, error = run("fit odd.csv --target y", code=1)
    [advice] = re.findall(r"--missing-values=\S+(?=\.)", error)
    assert run(f"fit odd.csv --target y {shlex.split(advice)[0]}")[0][0][3] == "3"


def test_only_advice_becomes_a_flag():
    said = "The row's cell 'a ridge=1' is odd. Give refit=true, header=false, a=b or positive=true."

    assert with_flags(said) == (
        "The row's cell 'a ridge=1' is odd. Give --refit, --no-header, a=b or --positive=true."
    )


def test_help_lists_the_choices(capsys):
    with pytest.raises(SystemExit):
        main(["predict", "--help"])

    assert "--interval {confidence,prediction}" in capsys.readouterr().out
