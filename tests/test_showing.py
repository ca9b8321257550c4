"""Watching an agent, and its pictures."""

import io
import os
import pty
import subprocess

import numpy as np
import pytest
from PIL import Image

import muzero
from muzero.cli import main
from muzero.viz.pictures import PALETTE, Narrator
from muzero.viz.recording import record, scenes
from tests.support import command


def frames_of(path):
    with Image.open(io.BytesIO(path.read_bytes())) as gif:
        return [
            np.asarray(gif.seek(number) or gif.convert("RGB")) for number in range(gif.n_frames)
        ]


@pytest.mark.parametrize("name", ["cartpole", "atari_cpu"])
def test_a_gif_has_a_moving_picture_for_each_move(name, tmp_path):
    arguments = ["--gif", str(tmp_path / "a.gif"), "--moves", "12", "--simulations", "0"]
    assert main(["play", f"pretrained:{name}", *arguments]) == 0
    frames = frames_of(tmp_path / "a.gif")
    assert len(frames) == 13 and (frames[0][:, :320] != frames[-1][:, :320]).any()


def test_a_board_game_is_recorded_with_the_tree_of_its_last_decision(tmp_path):
    files = ["--gif", str(tmp_path / "a.gif"), "--tree", str(tmp_path / "a.svg")]
    assert main(["play", "pretrained:connect_four", *files, "--moves", "2"]) == 0
    dark = [np.sum(frame[:, :320].max(-1) < 60) for frame in frames_of(tmp_path / "a.gif")]
    assert len(dark) == 3 and dark[1] - dark[0] > 500 > dark[2] - dark[1]  # Black, then White.
    drawn = (tmp_path / "a.svg").read_text()
    assert "8 simulations" in drawn and drawn.count("   N ") == 8


def test_scenes_add_the_score_up_and_name_the_moves():
    agent = muzero.load("pretrained:minatar_breakout")
    world = agent.make_env()
    moments = [each for each, _ in zip(record(agent, world, 1, 0, 0), range(30), strict=False)]
    *_, last = scenes(moments, Narrator(world), 1)
    score = sum(each.seen.reward[0] for each in moments)
    assert score > 0 and last.caption == f"move 29, return {score:g}"
    assert [name for name, *_ in last.policy] == ["stay", "left", "right"]
    assert [played for *_, played in last.policy].index(True) == moments[-1].decision.action[0]
    paddle = moments[-1].seen.observation[0, ..., 0]
    assert last.picture[paddle].tolist() == [PALETTE[1].tolist()]


def test_an_agent_plays_in_the_terminal():
    ours, theirs = pty.openpty()
    arguments = command("play", "pretrained:minatar_breakout", "--moves", 3, "--simulations", 0)
    with subprocess.Popen(arguments, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # This is how a terminal says that its program has ended.
            while chunk := os.read(ours, 65536):
                shown += chunk
    assert process.returncode == 0 and "▀".encode() in shown and b"Move 3, return 0" in shown
