import json

import pytest

import muzero
from muzero.cli import main
from muzero.storage.metrics import read_metrics
from muzero.training.sweep import interval
from tests.support import CATCH, TINY, words

SETTINGS = TINY | {"env": CATCH, "evaluation.episodes": 3, "evaluation.every": 300}


def test_the_interval_is_students():
    assert interval([1, 2, 3]) == pytest.approx(4.3027 / 3**0.5, rel=1e-4)
    assert interval([1]) is None


def test_a_sweep_skips_what_is_done_and_finishes_the_rest(tmp_path, capsys):
    done, unscored = (tmp_path / "default" / f"seed-{seed}" for seed in (1, 2))
    for seed, folder in enumerate((done, unscored), 1):
        muzero.train("default", SETTINGS | {"seed": seed}, out=folder, quiet=True)
    lines = (unscored / "metrics.jsonl").read_text().splitlines(keepends=True)
    (unscored / "metrics.jsonl").write_text("".join(lines[:-1]))

    arguments = ["sweep", "default", *words(SETTINGS), "--out", str(tmp_path), "--jobs", "2"]
    assert main([*arguments, "--json"]) == 0
    output = capsys.readouterr()
    (row,) = json.loads(output.out)["rows"]
    finals = [read_metrics(path)[-1] for path in sorted(tmp_path.glob("*/*/metrics.jsonl"))]
    assert "1 of 3 runs are done" in output.err and not (done / "sweep.log").exists()
    assert row["scores"] == [final["eval_return"] for final in finals]
    assert row["scores"][1] == json.loads(lines[-1])["eval_return"]
    assert row["mean"] == pytest.approx(sum(row["scores"]) / 3)

    assert main([*arguments, "discount=0.5"]) == 2
    assert "holds a run with another discount" in capsys.readouterr().err
