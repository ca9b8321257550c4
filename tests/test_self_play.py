"""AlphaGo Zero's gate, Elo, matches and play, on the example game with extra turns."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import muzero
from muzero import cli, config
from muzero.algorithms.alphago_zero import Gate
from muzero.evaluation import elo
from muzero.evaluation.matches import Match
from muzero.storage import checkpoints
from muzero.storage.metrics import read_metrics
from muzero.training.assembly import prepare
from muzero.training.state import Schedule
from tests.games import Script
from tests.support import KEY, TINY
from tests.test_games import DOTS

ZERO = TINY | {
    "env": DOTS,
    "algorithm": "alphago_zero",
    "targets.reanalyse": 0.25,
    "optimizer.final_rate": 1,
    "gate.every": 200,
    "gate.games": 40,
    "gate.threshold": 0.5,
    "evaluation.every": 200,
    "evaluation.episodes": 40,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero")
    jax.config.update("jax_disable_most_optimizations", True)
    muzero.train("default", ZERO, out=folder)
    return folder


def saved_state(run, driver=None):
    driver = driver or prepare(config.build(ZERO))
    return driver, driver.restore(checkpoints.latest(run / "checkpoints"))[0]


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_a_run_logs_its_challenges_and_elo_and_keeps_the_champion(run):
    rows = read_metrics(run / "metrics.jsonl")
    challenges = [row for row in rows if "promoted" in row]
    assert len(challenges) == len([row for row in rows if "elo" in row]) == 3
    assert all(row["promoted"] == (row["challenger_share"] >= 0.5) for row in challenges)
    assert {row["game_length"] for row in rows if "game_length" in row} == {12}
    assert same(muzero.load(run).params, saved_state(run)[1].champion)


def test_a_rejected_challenger_generates_no_data(run):
    driver, _ = saved_state(run)
    with ThreadPoolExecutor() as pool:
        driver.compile(pool)

    def replay_after(change):
        state = change(saved_state(run, driver)[1])
        return driver.advance(state, Schedule(np.float32(0), np.float32(0)), 8, 10**9).replay

    def spoiled(params):
        return params | {"networks": jax.tree.map(lambda x: -3 * x, params["networks"])}

    def spoil_challenger(state):
        return state._replace(learner=state.learner._replace(params=spoiled(state.learner.params)))

    plain = replay_after(lambda state: state)
    assert same(plain, replay_after(spoil_challenger))
    assert not same(plain, replay_after(lambda s: s._replace(champion=spoiled(s.champion))))


@pytest.mark.parametrize(("wins", "draws", "promoted"), [(55, 0, 1), (10, 90, 1), (54, 1, 0)])
def test_a_challenger_needs_55_per_cent_with_draws_as_halves(run, wins, draws, promoted):
    driver, state = saved_state(run)
    state = state._replace(champion=jax.tree.map(lambda x: x + 1, state.champion))
    agent = muzero.load(run)
    agent.config = config.build({})
    gate = Gate(agent, driver.env)

    def match(state, params, opponent, *_):
        assert params is state.learner.params and same(opponent._params, state.champion)
        return Match([1] * wins + [0] * draws + [-1] * (100 - wins - draws), [])

    gate._match = match
    verdict = gate(state, print)
    assert verdict.metrics["promoted"] == promoted
    assert same(verdict.state.agent, state.learner.params if promoted else state.champion)


def test_elo_has_the_known_values():
    assert elo.difference(0.75, 100) == pytest.approx(190.85, abs=0.01)
    assert elo.difference(0.5, 1) == 0
    assert elo.difference(1, 10) == pytest.approx(400 * np.log10(21))
    shares = 1 / (1 + 10 ** (-np.array(elo.interval(0.75, 100)) / 400))
    assert shares.tolist() == pytest.approx([0.6570, 0.8245], abs=1e-4)  # Wilson's for 75 of 100.
    assert Match([1, 1], [(0,), (1,)]).elo_interval[1] is None


def test_greedy_players_get_varied_openings_from_both_seats(run, capsys):
    result = muzero.match(run, run, games=40)
    assert [record[0] for record in result.records] == [0, 1] * 20
    assert len({record[1:] for record in result.records}) == 20 and result.distinct_games == 40
    assert result.wins == result.losses and result.elo == 0
    assert all(sorted(record[1:]) == list(range(12)) for record in result.records)
    assert cli.main(["match", str(run), "random", "--games", "39", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["wins"] + figures["draws"] + figures["losses"] == 39
    assert figures["elo_interval"][0] < figures["elo"] < figures["elo_interval"][1]


def test_planners_can_use_an_agents_model_or_a_time(run):
    result = muzero.match(f"uct:8,agent={run}", "rollout:0.001s", games=1)
    assert sorted(result.records[0][1:]) == list(range(12))


def test_a_match_credits_rewards_to_whoever_moved():
    result = muzero.match("random", "random", lambda: Script((1, 1, 0), (1, 0, 3)), games=3)
    assert result.returns == [-2, 2, -2]


def test_a_rules_agent_takes_states_and_needs_its_game(run):
    agent = muzero.load(run)
    episodes, seen = muzero.make_env(agent).reset(KEY, 2)
    states = episodes.state._replace(drawn=np.arange(12) != np.array([[3], [7]]))
    assert agent.act(KEY, states).action.tolist() == [3, 7]
    with pytest.raises(muzero.UsageError, match="states, not observations"):
        agent.act(KEY, seen.observation)
    with pytest.raises(muzero.UsageError, match="name it yourself"):
        muzero.load(run / "weights.safetensors")
    assert same(muzero.load(run / "weights.safetensors", env=DOTS).params, agent.params)


def test_play_asks_again_after_a_wrong_move(run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(["zz", "", " A ", *"abcdefghijkl"])))
    assert cli.main(["play", str(run)]) == 0
    said = capsys.readouterr().out
    assert "'zz' is not a legal move. Choose from a b c" in said and "'a' is not a legal" in said
    assert "+ - + b +" in said or "+ - + - +" in said
    assert "Top moves: " in said and "Value for the agent: " in said
    assert said.splitlines()[-1] in ("A draw.", "You win.", "The agent wins.")
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert cli.main(["play", "random", "--env", "pgx:connect_four", "--second"]) == 0
    assert capsys.readouterr().out.count("X") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("match random random", "name the game"),
        ("match pretrained:cartpole random", "not a game for two"),
        ("match random random --env pgx:hex --games 0", "games must be"),
        ("match pretrained:cartpole random --env pgx:hex", "The agent needs"),
        ("match uct:many random --env pgx:hex", "needs a count"),
        ("match uct:9,epsilom=1 random --env pgx:hex", "Did you mean 'epsilon'"),
        ("match uct:1e7 random --env pgx:hex", "for its memory"),
        ("eval rollout:9,epsilon=1 --env pgx:hex", "no option 'epsilon'"),
        ("eval uct:9 --env minatar:breakout", "has chance"),
        ("eval uct:9 --env gymnasium:CartPole-v1", "written in JAX"),
    ],
)
def test_mistakes_are_named(words, message, capsys):
    assert cli.main(words.split()) == 2
    assert message in capsys.readouterr().err
