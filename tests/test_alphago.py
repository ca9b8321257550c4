"""AlphaGo's stages and search, on a board of 5×5."""

import signal

import jax
import numpy as np
import pytest

import muzero
from muzero.algorithms.alphago import lessons, pipeline
from muzero.algorithms.alphago.games import Examples
from muzero.algorithms.alphago.records import Records
from muzero.algorithms.alphago.stages import Stages
from muzero.evaluation.players import seat
from muzero.evaluation.table import Table
from muzero.go import gtp_player, sgf
from muzero.storage.metrics import read_metrics
from tests.support import KEY, lowered
from tests.test_gtp import needs_gnu_go

SMALL = {
    "env": "pgx:go_5x5",
    "steps": 15_000,
    "network": {"latent": 8, "hidden": 8, "layers": 1},
    "search.simulations": 8,
    "optimizer": {"kind": "adamw", "batch": 16, "learning_rate": 0.02},
    "alphago": {"round": 16, "opponents": 2, "shares": [3, 1, 2, 2, 1]},
    "evaluation.episodes": 2,
}
# Black walls the middle column off. White wastes a move, each time another, and passes.
GAMES = [
    [12, first, 7, 25, 17, 25, 2, 25, 22, 25, 25] for first in (0, 1, 3, 4, 5, 6, 8, 9, 10, 11)
]
OCCUPIED, SUICIDE, KO = [12, 12], [1, 25, 5, 0], [1, 2, 5, 6, 25, 0, 1]


def write(path, games):
    path.write_bytes(b"".join(sgf.write(moves, 5, 7.5, "", "", "?") for moves in games))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It is stopped once, in the middle of self-play, and its games are gone when it resumes."""
    folder = tmp_path_factory.mktemp("alphago")
    games, self_play = (
        write(folder / "games.sgf", [*GAMES, OCCUPIED, SUICIDE, KO]),
        Stages.self_play,
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(muzero.Interrupted):
        patch.setattr(
            Stages, "self_play", lambda *a: signal.raise_signal(signal.SIGINT) or self_play(*a)
        )
        muzero.train("alphago9", SMALL | {"games": games}, out=folder / "run")
    games.unlink()
    return folder / "run", muzero.resume(folder / "run")


def test_every_stage_runs_once_in_order_and_reports(run):
    folder, agent = run
    rows = read_metrics(folder / "metrics.jsonl")
    last = {name: row[name] for row in rows for name in row}
    assert (last["games"], last["skipped_an illegal move"]) == (10, 3)
    figures = [
        "supervised_test_accuracy",
        "rollout_test_accuracy",
        "reinforced_wins_against_supervised",
        "self_play_positions",
        "value_test_loss",
        "eval_return",
    ]
    assert [name for row in rows for name in figures if name in row] == figures
    assert last["supervised_test_accuracy"] > 0.6 and last["value_train_loss"] < 1
    loaded = muzero.load(folder)
    jax.tree.map(np.testing.assert_array_equal, loaded.params, agent.params)
    assert str(folder.parent).encode() not in (folder / "weights.safetensors").read_bytes()
    muzero.resume(folder)
    assert read_metrics(folder / "metrics.jsonl") == rows


def test_games_are_split_whole_with_their_copies(run, tmp_path):
    model = run[1].model
    records = Records.read(model, write(tmp_path / "twice.sgf", GAMES * 2))
    train, test = (set(part.action[1::11].tolist()) for part in (records.train, records.test))
    assert (len(train), len(test), len(records.test.action)) == (9, 1, 22) and not train & test
    # Black has 5 stones and 10 points, and White 1 stone and komi.
    assert records.test.result.tolist() == ([1, -1] * 5 + [1]) * 2
    with pytest.raises(muzero.UsageError, match=r"1 different.*1 \(an illegal move\)"):
        Records.read(model, write(tmp_path / "few.sgf", [GAMES[0], KO]))


def test_the_policy_gradient_favours_the_winners_move(run):
    model, network = run[1].model, run[1].params["networks"]["supervised"]
    seen, legal = model.spec.blank(2), np.ones((2, 26), bool)
    batch = Examples(seen, legal, np.array([3, 4]), np.array([1.0, -1.0]))
    slope = jax.jit(jax.grad(lambda x: lessons.policy_gradient(model, x, batch, [])["loss"].sum()))(
        network
    )
    moved = jax.tree.map(lambda x, dx: x - 1e-3 * dx, network, slope)
    before, after = (jax.jit(model.logits)(each, seen, legal)[0] for each in (network, moved))
    assert after[3] - after[4] > before[3] - before[4]


def test_a_leaf_mixes_the_network_with_rollouts_from_the_movers_side(run):
    folder, agent = run
    env = muzero.make_env(agent)
    episodes, _ = env.reset(KEY, 1)
    # Black is left with all but two eyes, so it wins every rollout.
    for move in [x for point in range(2, 24) for x in (point, 25)] + [1, 25]:
        episodes, _ = env.step(episodes, np.array([move]), KEY)

    def value(weight):
        model = muzero.load(folder, {"alphago.rollout_weight": weight}).model
        leaf = jax.jit(model.recurrent_fn)(agent.params, KEY, np.array([25]), episodes.state)[0]
        return float(leaf.value[0])

    assert value(1) == -1 != value(0)
    assert value(0.25) == pytest.approx(0.75 * value(0) - 0.25, abs=1e-5)
    with pytest.raises(muzero.UsageError, match="cannot change"):
        muzero.load(folder, {"network.layers": 2})


def test_the_most_visited_move_is_played_and_its_subtree_kept(run):
    game, (ours, bare) = seat([run[1], "random"], None, None, for_two=True)
    visits = []

    def look(boards, playing):
        if ours._kept.trees is not None and not visits:
            visits.append(int(ours._kept.trees.node_visits[0, 0]))
            assert visits[0] == 8 * ours.decision.policy[0].max() > 1

    Table(game, 2).play((ours, bare), 0, np.zeros((1, 0), np.int32), (0,), 0, look)
    assert visits


def test_search_and_learning_lower_for_accelerators(run):
    agent = run[1]
    states = jax.eval_shape(lambda: muzero.make_env(agent).reset(KEY, 1)[0].state)
    assert "convolution" in lowered(jax.jit(lambda states: agent.act(KEY, states)), states)
    lesson, network = Stages(agent.model).lessons["value"], agent.params["networks"]["value"]
    batches = Examples(*(np.zeros((1, 16, *size), np.uint8) for size in ([54], [4], [], [])))
    optimizer = jax.eval_shape(lesson.optimizer.init, network)
    assert "convolution" in lowered(lesson._descend, network, optimizer, batches, KEY[None], 0.1)


def test_without_games_or_go_it_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(gtp_player, "find", lambda program: None)
    for settings, message in (
        ({}, "games=PATH.*apt install gnugo"),
        ({"games": "absent.sgf"}, "does not exist"),
        ({"env": "pgx:othello"}, "for Go alone"),
    ):
        with pytest.raises(muzero.UsageError, match=message):
            muzero.train("alphago9", SMALL | settings, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@needs_gnu_go
def test_without_games_gnu_go_records_some(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline.Pipeline, "_run_stage", lambda self, stage, work: work)
    muzero.train("alphago9", SMALL | {"evaluation.episodes": 0}, out=tmp_path)
    games, skipped = sgf.read(tmp_path / "games.sgf", 5)
    assert len(games) == read_metrics(tmp_path / "metrics.jsonl")[0]["games"] == 8 and not skipped
