"""Writes a run's metrics as JSON lines and for TensorBoard, and reads them back."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from muzero.files import write_whole
from muzero.folder import RunFolder

Metrics = dict[str, Any]


def read_metrics(path: Path, most: int = sys.maxsize) -> list[Metrics]:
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
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict) and row.keys() >= {"step", "seconds"}]


def final_score(rows: list[Metrics]) -> float | None:
    """The evaluation that followed the last training, if one did."""
    return rows[-1].get("eval_return") if rows else None


class MetricsLog:
    def __init__(self, folder: RunFolder, step: int) -> None:
        """Goes on from `step`. Later lines describe work that a crash lost, so they are dropped."""
        # Slow to import, and a run can do that while it compiles. Unlike `SummaryWriter`, this
        # writer has no thread of its own, so a full disk raises here instead of hanging.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._path, self._event = folder.metrics, Event
        kept = [row for row in read_metrics(self._path) if row["step"] <= step]
        write_whole(self._path, "".join(map(_line, kept)).encode())
        folder.tensorboard.mkdir(exist_ok=True)
        self._board = EventsWriter(str(folder.tensorboard.resolve() / "events"), f".{step}")
        self._board.write_event(Event(file_version="brain.Event:2"))
        restart = SessionLog(status=SessionLog.START)
        self._board.write_event(Event(step=step + 1, session_log=restart))

    def write(self, row: Metrics) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(_line(row))
        event = self._event(step=row["step"], wall_time=time.time())
        for name, value in row.items():
            if isinstance(value, list):
                for depth, item in enumerate(value):
                    event.summary.value.add(tag=f"{name}/{depth}", simple_value=item)
            elif name != "step":
                event.summary.value.add(tag=name, simple_value=value)
        self._board.write_event(event)
        self._board.flush()

    def close(self) -> None:
        self._board.close()


def _line(row: Metrics) -> str:
    return json.dumps(row) + "\n"
