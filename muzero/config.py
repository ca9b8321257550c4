"""Turns presets, TOML files and overrides into checked settings."""

import math
import numbers
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, get_args

from muzero.errors import UsageError, suggest
from muzero.settings import ALPHAGO_STAGES, Config, Rule

_PACKAGE = Path(__file__).parent
# A wheel carries the presets inside the package; a checkout keeps them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
PRETRAINED = _PACKAGE / "pretrained"
SHIPPED = "pretrained:"
PATHS = ("games", "start_from")


def schema(section: Any, prefix: str = "") -> Iterator[tuple[str, tuple[Any, Rule]]]:
    for item in fields(section):
        if is_dataclass(item.type):
            yield from schema(item.type, f"{item.name}.")
        else:
            yield prefix + item.name, (item.type, item.metadata["rule"])


SCHEMA = dict(schema(Config))
KWARGS = "environment.kwargs"  # A table, whose keys are the user's.
# Stored settings name every key. One that lacks these is from before they existed.
IF_NOT_STORED = {"network.standardise": False}


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def pretrained_names() -> list[str]:
    return sorted(path.stem for path in PRETRAINED.glob("*.safetensors"))


def read(
    source: str | Path, overrides: Mapping[str, Any] | None = None, *, stored: bool = False
) -> Config:
    """The settings of a preset or TOML file, with overrides on top."""
    values = _extend(_locate(str(source), Path()), _anchor(overrides or {}, Path()), ())
    return build(values, stored=stored)


def build(values: Mapping[str, Any], *, stored: bool = False) -> Config:
    """Checked settings from nested or dotted keys. Those left out take their defaults."""
    config: Any = Config()
    for key, value in ((IF_NOT_STORED if stored else {}) | flatten(values)).items():
        section, _, name = key.rpartition(".")
        change = {name: check(key, value)}
        if section == KWARGS:
            section, change = "environment", {"kwargs": config.environment.kwargs | change}
        if section:
            change = {section: replace(getattr(config, section), **change)}
        config = replace(config, **change)
    _check_together(config)
    return config


def changed(config: Config, overrides: Mapping[str, Any]) -> Config:
    return build(flatten(asdict(config)) | flatten(overrides))


def differences(first: Config, second: Config) -> list[str]:
    ours, theirs = flatten(asdict(first)), flatten(asdict(second))
    changed = {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    return [key for key in SCHEMA if any(f"{each}.".startswith(f"{key}.") for each in changed)]


def fixed_differences(first: Config, second: Config) -> list[str]:
    return [key for key in differences(first, second) if SCHEMA[key][1].fixed]


def to_toml(config: Config) -> str:
    import tomli_w  # The accelerator benchmark reads settings without it.

    return tomli_w.dumps(asdict(config))


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Reads `key=value` arguments. Values are TOML, except that text needs no quotes."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UsageError(f"{argument!r} is not a setting. Write key=value, such as seed=1.")
        if key in PATHS:  # A folder may be called 2024.
            overrides[key] = text
            continue
        overrides[key] = {"True": True, "False": False}.get(text, text)
        with suppress(ValueError):
            overrides[key] = float(text)  # TOML has no `.5`.
        with suppress(tomllib.TOMLDecodeError):
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
    return overrides


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_table = isinstance(value, Mapping) and not f"{prefix}{key}".startswith(f"{KWARGS}.")
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value}
    return flat


def check(key: str, value: Any, name: str | None = None) -> Any:
    """The value in its setting's type, or an error that calls it `name`."""
    if key.rpartition(".")[0] == KWARGS:
        return _check_storable(key, value)
    if key == KWARGS:
        raise UsageError(f"{key} is a table. Write {key}.NAME=VALUE.")
    if key not in SCHEMA:
        same_ending = [known for known in SCHEMA if known.endswith("." + key.rpartition(".")[2])]
        likely = same_ending if "." in key else same_ending[:1]
        raise UsageError(f"Unknown setting {key!r}. {suggest(key, likely or SCHEMA)}")
    kind, rule = SCHEMA[key]
    if not get_args(kind):
        return check_one(name or key, value, kind, rule)
    if not isinstance(value, list | tuple) or not value:
        raise UsageError(f"{key} must be a list of one or more numbers, like [8], not {value!r}.")
    return tuple(check_one(f"Each of {key}", item, get_args(kind)[0], rule) for item in value)


def check_one(name: str, value: Any, kind: type, rule: Rule) -> Any:
    if kind in (int, float):
        noun = "a whole number" if kind is int else "a number"
        bounds = f"from {rule.low:,} to {rule.high:,}" if rule.high < math.inf else f"≥ {rule.low}"
        expected = f"{noun} {bounds}"
        valid = (
            isinstance(value, numbers.Real)
            and not isinstance(value, bool)
            and not value < rule.low
            and value <= min(rule.high, 1e38)
            and (kind is float or value % 1 == 0)
        )
    elif rule.choices:
        expected, valid = " or ".join(map(repr, rule.choices)), value in rule.choices
    else:
        expected, valid = "text" if kind is str else "true or false", isinstance(value, kind)
    if not valid:
        raise UsageError(f"{name} must be {expected}, not {value!r}.")
    return kind(value)


def _check_storable(key: str, value: Any) -> Any:
    """The value as it will come back from TOML and JSON."""
    if isinstance(value, list | tuple):
        return [_check_storable(key, item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _check_storable(key, item) for name, item in value.items()}
    if type(value) not in (bool, int, float, str):
        raise UsageError(
            f"{key} must be text, a number, true or false, or a list or table of these, not "
            f"{value!r}. Pass anything else in a function that makes the environment."
        )
    return value


def _check_together(config: Config) -> None:
    if not config.steps and not config.minutes:
        raise UsageError("steps and minutes are both 0, so the run would never end. Set one.")
    if config.games and config.algorithm != "alphago":
        raise UsageError(f"{config.algorithm} reads no games. Leave that out, or train alphago9.")
    if config.start_from and not config.trains_by_search:
        raise UsageError(f"{config.algorithm} cannot start from weights. Leave start_from out.")
    if len(config.alphago.shares) != len(ALPHAGO_STAGES):
        raise UsageError(f"alphago.shares needs one for each of {', '.join(ALPHAGO_STAGES)}.")
    if config.optimizer.batch % config.loss.starts:
        raise UsageError(
            f"optimizer.batch ({config.optimizer.batch}) must be a multiple of "
            f"loss.starts ({config.loss.starts})."
        )
    rows = config.window + config.environment.resolved_for(config.env).history - 1
    least = config.environment.count * rows
    if config.replay.capacity < least:
        raise UsageError(
            f"replay.capacity must be at least {least:,}: a window of {rows} steps for "
            f"each of environment.count = {config.environment.count} environments."
        )


def _locate(source: str, folder: Path) -> Path:
    if source in preset_names():
        return PRESETS / f"{source}.toml"
    path = folder / Path(source).expanduser()
    if path.is_file():
        return path
    raise UsageError(
        f"{source!r} is neither a preset nor a file. {suggest(source, preset_names())} "
        "`muzero presets` lists the presets."
    )


def _read_file(path: Path, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extended_by:
        raise UsageError(f"{path} extends itself. Remove the circle of `extends`.")
    try:
        values = _anchor(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
        parent = values.pop("extends", None)
        values = {key: check(key, value) for key, value in values.items()}
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except (UsageError, OSError) as error:
        raise UsageError(f"{path}: {error}") from None
    if parent is None:
        return values
    return _extend(_locate(str(parent), path.parent), values, (*extended_by, path.resolve()))


def _extend(path: Path, changes: dict[str, Any], extended_by: tuple[Path, ...]) -> dict[str, Any]:
    """A preset's keyword arguments are for its own environment, and go when that does."""
    values = _read_file(path, extended_by)
    if path.parent == PRESETS and changes.get("env", values.get("env")) != values.get("env"):
        values = {key: value for key, value in values.items() if not key.startswith(KWARGS)}
    return values | changes


def _anchor(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Flattens, and makes paths absolute so that a run resumes from anywhere."""
    flat = flatten(values)
    file, _, name = str(flat.get("env")).rpartition(":")
    if file.endswith(".py"):
        flat["env"] = f"{(folder / Path(file).expanduser()).resolve()}:{name}"
    for key in PATHS:
        path = flat.get(key)
        if path and isinstance(path, str | Path) and not str(path).startswith(SHIPPED):
            flat[key] = str((folder / Path(path).expanduser()).resolve())
    return flat
