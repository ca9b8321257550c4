"""Upgrades what earlier releases stored, one format at a time.

Settings, weights and checkpoints share one format number. To change any of them, add a
`Migration`, and the last release's runs to `tests/formats`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from muzero.config.settings import FROM_PYTHON
from muzero.errors import UsageError

type Named = dict[str, Any]  # Settings by dotted key, or arrays by their path.


class Migration(NamedTuple):
    """From one format to the next. Arrays come with the shapes that today's code wants."""

    settings: Callable[[Named], Named] = dict
    weights: Callable[[Named], Named] = dict
    checkpoint: Callable[[Named, Named], Named] = lambda arrays, wanted: arrays


def _settings_from_1(settings: Named) -> Named:
    """The networks go on seeing observations as they were trained to."""
    added: Named = {"network.standardise": False, "environment.recognise": False}
    if settings.get("network.kind") == "custom":  # That also meant that Python supplied some.
        added["networks"] = f"{FROM_PYTHON}networks"
    return added | settings


def _checkpoint_from_1(arrays: Named, wanted: Named) -> Named:
    """Sums of metrics go. A mask inside a native observation had forbidden nothing so far."""
    import numpy as np

    masks = wanted.keys() & {"timestep.legal", "replay.rows.legal"}
    kept = {name: x for name, x in arrays.items() if not name.startswith("learner.tally.")}
    return {name: np.ones(wanted[name].shape, bool) for name in masks} | kept


MIGRATIONS = (Migration(settings=_settings_from_1, checkpoint=_checkpoint_from_1),)
FORMAT = 1 + len(MIGRATIONS)

# Format 1 had no number in its config.toml, which is known by having every section.
SECTIONS_OF_1 = frozenset(
    ("environment", "network", "search", "replay", "targets", "loss", "optimizer", "output")
) | {"evaluation", "gate", "alphago", "dyna"}


def format_of(table: Mapping[str, Any], *, is_stored: bool) -> object:
    """Of a TOML file. One that a person wrote is in today's, unless it says otherwise."""
    is_first = is_stored or (table.keys() >= SECTIONS_OF_1 and "extends" not in table)
    return table.get("format", 1 if is_first else FORMAT)


def upgrade(kind: str, stored: Named, version: object, *wanted: Named) -> Named:
    """`kind` is "settings", "weights" or "checkpoint"."""
    if type(version) is not int or version < 1:
        raise UsageError(f"format must be a whole number from 1 to {FORMAT}, not {version!r}.")
    if version > FORMAT:
        raise UsageError(
            f"It is in format {version}, from a newer muzero; upgrade to read it. This one reads "
            f"up to {FORMAT}."
        )
    for migration in MIGRATIONS[version - 1 :]:
        stored = getattr(migration, kind)(stored, *wanted)
    return stored
