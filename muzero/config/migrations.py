"""Upgrades what earlier releases stored, one format at a time.

Settings, weights and checkpoints share one format number. To change any of them, add a
`Migration`, and the last release's runs to `tests/formats`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from muzero.errors import UsageError

type Named = dict[str, Any]  # Settings by dotted key, or arrays by their path.


class Migration(NamedTuple):
    """From one format to the next. Arrays come with the shapes that today's code wants."""

    settings: Callable[[Named], Named] = dict
    weights: Callable[[Named], Named] = dict
    checkpoint: Callable[[Named, Named], Named] = lambda arrays, wanted: arrays


def _settings_from_1(settings: Named) -> Named:
    """The networks go on seeing observations as they were trained to."""
    return {"network.standardise": False, "environment.recognise": False} | settings


def _checkpoint_from_1(arrays: Named, wanted: Named) -> Named:
    """Sums of metrics go. A mask inside a native observation had forbidden nothing so far."""
    import numpy as np

    masks = wanted.keys() & {"timestep.legal", "replay.rows.legal"}
    kept = {name: x for name, x in arrays.items() if not name.startswith("learner.metrics.")}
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


def upgrade_settings(settings: Named, version: object) -> Named:
    for migration in _since(version):
        settings = migration.settings(settings)
    return settings


def upgrade_weights(arrays: Named, version: object) -> Named:
    for migration in _since(version):
        arrays = migration.weights(arrays)
    return arrays


def upgrade_checkpoint(arrays: Named, version: object, wanted: Named) -> Named:
    for migration in _since(version):
        arrays = migration.checkpoint(arrays, wanted)
    return arrays


def _since(version: object) -> tuple[Migration, ...]:
    if type(version) is not int or version < 1:
        raise UsageError(f"format must be a whole number from 1 to {FORMAT}, not {version!r}.")
    if version > FORMAT:
        raise UsageError(
            f"It is in format {version}, from a newer muzero; upgrade to read it. This one reads "
            f"up to {FORMAT}."
        )
    return MIGRATIONS[version - 1 :]
