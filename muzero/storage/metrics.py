"""Writes a run's metrics as JSON lines and for TensorBoard, and reads them back."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from muzero.storage.folder import RunFolder
from muzero.system.files import write_whole

if TYPE_CHECKING:  # It would import JAX.
    from muzero.types import Line


def read_metrics(path: Path, most: int = sys.maxsize) -> list[Line]:
    """Every whole line. A crash may have cut or spoiled others.

    Beyond `most` lines of training, or of evaluation, it reads evenly spaced ones, and the last.
    """
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    if len(lines) > most:
        kinds: tuple[list[int], list[int]] = ([], [])
        for number, line in enumerate(lines):
            kinds[b'"eval_return"' in line].append(number)
        kept = [number for kind in kinds for number in kind[:: -(len(kind) // most + 1)]]
        lines = [lines[number] for number in sorted(kept)]
    rows = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and row.keys() >= {"step", "seconds"}]


def final_score(rows: list[Line]) -> float | None:
    """The evaluation that followed the last training, if one did."""
    return rows[-1].get("eval_return") if rows else None


def read_unlogged(folder: RunFolder) -> dict[str, Line]:
    """By step, the sums towards the next line when a checkpoint was made. None is needed."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads(folder.unlogged.read_bytes()))
    return {}


def write_unlogged(folder: RunFolder, step: int, sums: Line) -> None:
    earlier = list(read_unlogged(folder).items())[-2:]
    write_whole(folder.unlogged, json.dumps(dict([*earlier, (str(step), sums)])).encode())


class MetricsLog:
    """Its files stay open, so it goes on writing to a folder that is renamed."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        """Goes on from `step`. Later lines describe work that a crash lost, so they are dropped."""
        self._folder, self._step = folder, step
        self._before = folder.metrics.read_bytes() if folder.metrics.exists() else b""
        kept = [row for row in read_metrics(folder.metrics) if row["step"] <= step]
        self._open("".join(map(_line, kept)).encode())

    def write(self, row: Line) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._file.write(_line(row).encode())
        self._file.flush()
        event = Event(step=row["step"], wall_time=time.time())
        for name, value in row.items():
            if isinstance(value, list):
                for depth, item in enumerate(value):
                    event.summary.value.add(tag=f"{name}/{depth}", simple_value=item)
            elif name != "step":
                event.summary.value.add(tag=name, simple_value=value)
        self._board.write_event(event)
        self._board.flush()

    def write_again(self) -> None:
        """All of its lines, into a folder that replaces a lost one."""
        self._file.seek(0)
        lines = self._file.read()
        self.close()
        self._open(lines)

    def undo(self) -> None:
        """Closes, and leaves the folder as it was found."""
        self.close()
        for name in self._own_events:
            (self._folder.tensorboard / name).unlink(missing_ok=True)
        write_whole(self._folder.metrics, self._before)

    def close(self) -> None:
        if not self._file.closed:
            self._file.close()
            self._board.close()

    def _open(self, lines: bytes) -> None:
        # Slow to import, and a run can do that while it compiles. Unlike `SummaryWriter`, this
        # writer has no thread of its own, so a full disk raises here instead of hanging.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        write_whole(self._folder.metrics, lines)
        self._file, events = self._folder.metrics.open("a+b"), self._folder.tensorboard
        events.mkdir(exist_ok=True)
        others = set(events.iterdir())
        self._board = EventsWriter(str(events.resolve() / "events"), f".{self._step}")
        self._own_events = [path.name for path in set(events.iterdir()) - others]
        self._board.write_event(Event(file_version="brain.Event:2"))
        restart = SessionLog(status=SessionLog.START)
        self._board.write_event(Event(step=self._step + 1, session_log=restart))


def _line(row: Line) -> str:
    return json.dumps(row) + "\n"
