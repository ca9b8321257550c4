"""The calls that are made on Windows. Nothing here runs there."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from muzero.system import files, portable, signals


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(portable, "IS_WINDOWS", True)
    monkeypatch.setattr(portable, "SECONDS_BETWEEN_TRIES", 0)


def test_a_command_keeps_its_backslashes_there(windows):
    command = r'"C:\Program Files\gnugo.exe" --book C:\Users\o' + "'neil\\#1"
    words = ["C:\\Program Files\\gnugo.exe", "--book", "C:\\Users\\o'neil\\#1"]
    assert portable.split_command(command) == words
    assert portable.quote("C:\\my run") == '"C:\\my run"'


def test_a_command_is_split_as_by_a_shell_elsewhere():
    assert portable.split_command(r"a\ b 'c d' #e") == ["a b", "c d", "#e"]


def test_a_run_is_asked_to_stop_by_a_signal_that_it_can_catch(windows):
    process = Mock(subprocess.Popen)
    portable.ask_to_stop(process)
    process.send_signal.assert_called_once_with(1)  # CTRL_BREAK_EVENT, which arrives as SIGBREAK.
    assert portable.stoppable() == portable.own_group() == {"creationflags": 0x200}
    assert "SIGBREAK" in signals.STOP_NAMES


def test_a_file_that_is_open_elsewhere_is_replaced_once_it_is_closed(
    windows, tmp_path, monkeypatch
):
    refusals, replace = [PermissionError()] * 3, Path.replace

    def busy(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", busy)
    files.write_whole(tmp_path / "weights", b"new")
    refusals += [PermissionError()] * portable.REPLACE_TRIES
    with pytest.raises(PermissionError):
        files.write_whole(tmp_path / "weights", b"newer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_folder_is_linked_by_a_junction(windows, monkeypatch):
    monkeypatch.setitem(sys.modules, "_winapi", system := Mock())
    portable.link_folder(Path("link"), Path("target"))
    system.CreateJunction.assert_called_once_with("target", "link")
