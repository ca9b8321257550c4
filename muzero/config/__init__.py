"""Turns presets, TOML files and overrides into checked settings."""

import math
import numbers
import reprlib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, get_args

from muzero.config import literals, migrations
from muzero.config.migrations import Named
from muzero.config.settings import Config, Setting
from muzero.config.trust import file_and_name
from muzero.errors import UsageError, suggest
from muzero.system.files import user_path

type Overrides = Mapping[str, Any]  # By nested or dotted keys.

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the presets inside the package; a checkout keeps them beside it.
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
PRETRAINED = _PACKAGE / "pretrained"
SHIPPED = "pretrained:"
PATHS, CODE = ("games", "start_from"), ("env", "networks")  # The settings that name those.


def schema(section: Any, prefix: str = "") -> Iterator[tuple[str, tuple[Any, Setting]]]:
    for item in fields(section):
        if is_dataclass(item.type):
            yield from schema(item.type, f"{item.name}.")
        else:
            yield prefix + item.name, (item.type, item.metadata["rule"])


SCHEMA = dict(schema(Config))
KWARGS = "environment.kwargs"  # A table, whose keys are the user's.
TAG = "__python__"  # The key of a table that stands for None or a tuple, which TOML lacks.
DEEPEST, LARGEST_FILE = 32, 2**22  # Levels of tables, lists or `extends`; bytes.


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def pretrained_names() -> list[str]:
    return sorted(path.stem for path in PRETRAINED.glob("*.safetensors"))


def read(source: str | Path, overrides: Overrides | None = None, *, stored: bool = False) -> Config:
    """The settings of a preset or TOML file, with overrides on top."""
    path = Path(source) if stored else _locate(str(source), Path())
    return build(_merged(_chain(path, stored), _anchor(overrides or {})))


def typed(source: str | Path, overrides: Overrides | None) -> list[str]:
    """The keys that the user wrote. Of a file that names them all, those not at their default."""
    files = _chain(_locate(str(source), Path()), stored=False)
    own = _merged({path: x for path, x in files.items() if path.parent != PRESETS}, {})
    if len(own) > 0.9 * len(SCHEMA):
        own = dict.fromkeys(differences(Config(), build(own)))
    return list(own | flatten(overrides or {}))


def build(values: Overrides) -> Config:
    """Checked settings from nested or dotted keys. Those left out take their defaults."""
    config: Any = Config()
    for key, value in flatten(values).items():
        section, _, name = key.rpartition(".")
        change = {name: check(key, value)}
        if section == KWARGS:
            section, change = "environment", {"kwargs": config.environment.kwargs | change}
        if section:
            change = {section: replace(getattr(config, section), **change)}
        config = replace(config, **change)
    _check_together(config)
    return config


def changed(config: Config, overrides: Overrides) -> Config:
    return build(flatten(asdict(config)) | flatten(overrides))


def differences(first: Config, second: Config) -> list[str]:
    ours, theirs = flatten(asdict(first)), flatten(asdict(second))
    changed = {key for key in ours | theirs if not _same(ours.get(key, ...), theirs.get(key, ...))}
    return [key for key in SCHEMA if any(f"{each}.".startswith(f"{key}.") for each in changed)]


def fixed_differences(first: Config, second: Config) -> list[str]:
    return [key for key in differences(first, second) if SCHEMA[key][1].fixed]


def as_table(config: Config) -> Named:
    """For TOML and JSON."""
    environment = replace(config.environment, kwargs=_tagged(config.environment.kwargs))
    return asdict(replace(config, environment=environment))


def to_toml(config: Config) -> str:
    import tomli_w  # The accelerator benchmark reads settings without it.

    return tomli_w.dumps({"format": migrations.FORMAT} | as_table(config))


def parse_overrides(
    arguments: Iterable[str], known: Mapping[str, tuple[Any, Setting]] = SCHEMA
) -> Named:
    """Reads `key=value` arguments. Values are TOML or Python, and text needs no quotes."""
    overrides: Named = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UsageError(f"{argument!r} is not a setting. Write key=value, such as seed=1.")
        if key.startswith(f"{KWARGS}."):
            value = literals.as_argument(key, text)
        else:
            value = literals.as_setting(text, known[key][0] if key in known else None)
        _add_new(overrides, flatten({key: value}))
    return overrides


def flatten(values: Overrides, prefix: str = "") -> Named:
    """By dotted keys."""
    _require_shallow(prefix.partition(".")[0], prefix.count("."))
    flat: Named = {}
    for key, value in values.items():
        is_table = isinstance(value, Mapping) and not f"{prefix}{key}".startswith(f"{KWARGS}.")
        _add_new(flat, flatten(value, f"{prefix}{key}.") if is_table else {f"{prefix}{key}": value})
    return flat


def _anchor(values: Overrides, folder: Path = Path()) -> Named:
    """Flattens, and makes paths absolute so that a run resumes from anywhere."""
    flat = flatten(values)
    for key in CODE:
        if isinstance(source := flat.get(key), str) and (parts := file_and_name(source)):
            flat[key] = f"{(folder / parts[0]).resolve()}:{parts[1]}"
    for key in PATHS:
        path = flat.get(key)
        if path and isinstance(path, str | Path) and not str(path).startswith(SHIPPED):
            flat[key] = str((folder / user_path(path)).resolve())
    return flat


def check(key: str, value: Any, name: str | None = None) -> Any:
    """The value in its setting's type, or an error that calls it `name`."""
    if key.rpartition(".")[0] == KWARGS:
        return _check_storable(key, value, 0)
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
        given = reprlib.repr(value)
        raise UsageError(f"{key} must be a list of one or more numbers, like [8], not {given}.")
    return tuple(check_one(f"Each of {key}", item, get_args(kind)[0], rule) for item in value)


def check_one(name: str, value: Any, kind: type, rule: Setting) -> Any:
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
        raise UsageError(f"{name} must be {expected}, not {reprlib.repr(value)}.")
    return kind(value)


def _check_storable(key: str, value: Any, depth: int) -> Any:
    """The value itself, also from what `as_table` made of it."""
    _require_shallow(key, depth)
    if isinstance(value, Mapping) and value.keys() == {TAG}:
        value = tuple(value[TAG]) if isinstance(value[TAG], list) else None
    if isinstance(value, list | tuple):
        items = [_check_storable(key, item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _check_storable(key, item, depth + 1) for name, item in value.items()}
    if value is not None and type(value) not in (bool, int, float, str):
        raise UsageError(
            f"{key} must be text, a number, true, false or None, or a list or table of these, not "
            f"{reprlib.repr(value)}. Pass anything else in a function that makes the environment."
        )
    return value


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tagged(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_tagged, value)) if isinstance(value, list) else {TAG: _tagged(list(value))}
    return {TAG: "None"} if value is None else value


def _same(first: object, second: object) -> bool:
    return first == second or repr(first) == repr(second)  # NaN differs from itself.


def _require_shallow(name: str, depth: int) -> None:
    if depth > DEEPEST:
        raise UsageError(f"{name} is nested more than {DEEPEST} levels deep.")


def _add_new(values: Named, more: Overrides) -> None:
    for key, value in more.items():
        if values.setdefault(key, value) is not value and values[key] != value:
            first, second = map(reprlib.repr, (values[key], value))
            raise UsageError(f"{key} is given twice, as {first} and as {second}. Keep one.")


def _check_together(config: Config) -> None:
    if not config.steps and not config.minutes:
        raise UsageError("steps and minutes are both 0, so the run would never end. Set one.")
    if config.optimizer.batch % config.loss.starts:
        raise UsageError(
            f"optimizer.batch ({config.optimizer.batch}) must be a multiple of "
            f"loss.starts ({config.loss.starts})."
        )


def _locate(source: str, folder: Path) -> Path:
    if source in preset_names():
        return PRESETS / f"{source}.toml"
    path = folder / user_path(source)
    if path.is_file():
        return path
    raise UsageError(
        f"{source!r} is neither a preset nor a file. {suggest(source, preset_names())} "
        "`muzero presets` lists the presets."
    )


def _chain(path: Path, stored: bool) -> dict[Path, Named]:
    """The settings of a file, then those of the one that it extends, and so on."""
    files: dict[Path, Named] = {}
    while path.resolve() not in map(Path.resolve, files):
        files[path], parent = _read_file(path, len(files), stored and not files)
        if parent is None:
            return files
        path = _locate(check_one("extends", parent, str, Setting("")), path.parent)
    raise UsageError(f"{path} extends itself. Remove the circle of `extends`.")


def _merged(files: dict[Path, Named], overrides: Named) -> Named:
    """A preset's keyword arguments are for its own environment, and go when that does."""
    values, is_preset = dict[str, object](), False
    for path, changes in [*reversed(files.items()), (Path(), overrides)]:
        if is_preset and changes.get("env", values.get("env")) != values.get("env"):
            values = {key: value for key, value in values.items() if not key.startswith(KWARGS)}
        values, is_preset = values | changes, path.parent == PRESETS
    return values


def _read_file(path: Path, depth: int, stored: bool) -> tuple[Named, object]:
    try:
        _require_shallow("extends", depth)
        if path.stat().st_size > LARGEST_FILE:
            raise UsageError(f"A config may have {LARGEST_FILE:,} bytes, and this has more.")
        # A stored path keeps its own bytes, which need not be UTF-8.
        table = tomllib.loads(path.read_text("utf-8-sig", "surrogateescape" if stored else None))
        version, parent = migrations.format_of(table, is_stored=stored), table.get("extends")
        values = flatten({key: x for key, x in table.items() if key not in ("format", "extends")})
        values = _anchor(migrations.upgrade("settings", values, version), path.parent)
        return {key: check(key, value) for key, value in values.items()}, parent
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested more than {DEEPEST} levels deep.") from None
    except (UsageError, OSError) as error:
        raise UsageError(f"{path}: {error}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
