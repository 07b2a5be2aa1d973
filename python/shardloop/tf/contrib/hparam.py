"""HParams: named settings, each of which keeps the type of its first value."""

import json
import numbers
import re
from collections.abc import Iterator
from typing import Any, Self

from shardloop.exports import export

_CLAUSE = re.compile(
    r"([a-zA-Z][\w.]*)(?:\[\s*(\d+)\s*\])?\s*=\s*(?:\[([^\]]*)\]|([^,\[]*))(?:,\s*|$)"
)
_BOOLS = {"true": True, "True": True, "false": False, "False": False}


def _spellings(name: str) -> tuple[str, str]:
    return f"contrib.training.{name}", f"contrib.training.python.training.hparam.{name}"


def _read(name: str, kind: Any, text: str) -> Any:
    try:
        if kind is bool:
            return _BOOLS[text] if text in _BOOLS else bool(int(text))
        return kind(text)
    except ValueError:
        raise ValueError(f"hyperparameter {name} takes {kind.__name__}, not {text!r}") from None


def _clauses(values: str) -> Iterator[tuple[Any, ...]]:
    position = 0
    while position < len(values):
        clause = _CLAUSE.match(values, position)
        if not clause:
            raise ValueError(f"expected name=value or name=[values], not {values[position:]!r}")
        position = clause.end()
        yield clause.groups()


@export(*_spellings("parse_values"))
def parse_values(values: str, type_map: Any, ignore_unknown: bool = False) -> dict[str, Any]:
    """Reads "a=1,b=[2,3],c[4]=5". What is given by index becomes a dict."""
    found: dict[Any, Any] = {}
    for name, index, items, single in _clauses(values):
        if name not in type_map:
            if ignore_unknown:
                continue
            raise ValueError(f"there is no hyperparameter {name}; choose from {sorted(type_map)}")
        if items is None:
            value = _read(name, type_map[name], single)
        elif index is None:
            value = [_read(name, type_map[name], item) for item in re.findall("[^ ,]+", items)]
        else:
            raise ValueError(f"{name}[{index}] takes one value, not a list")
        holder, key = (found, name) if index is None else (found.setdefault(name, {}), int(index))
        if not isinstance(holder, dict) or key in holder:
            raise ValueError(f"hyperparameter {name} is given twice in {values!r}")
        holder[key] = value
    return found


def _converted(name: str, kind: type, value: Any) -> Any:
    if type(value) is kind or kind is type(None):
        return value
    families = ((str, bytes), numbers.Integral, numbers.Number)
    lost = any(issubclass(kind, family) and not isinstance(value, family) for family in families)
    if lost or issubclass(kind, bool) != isinstance(value, bool):
        raise ValueError(f"hyperparameter {name} takes {kind.__name__}, not {value!r}")
    return kind(value)


@export(*_spellings("HParams"))
class HParams:
    """Each setting is an attribute. One whose first value is None takes any other."""

    def __init__(self, hparam_def: Any = None, model_structure: Any = None, **kwargs: Any) -> None:
        if hparam_def is not None:
            raise NotImplementedError("HParams cannot be made from an HParamDef; use parse_json")
        self._hparam_types: dict[str, tuple[type, bool]] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        if getattr(self, name, None) is not None:
            raise ValueError(f"the name {name} is taken")
        many = isinstance(value, (list, tuple))
        if many and not value:
            raise ValueError(f"hyperparameter {name} cannot start as an empty list")
        self._hparam_types[name] = type(value[0] if many else value), many
        setattr(self, name, value)

    def _checked(self, name: str, value: Any) -> Any:
        kind, many = self._hparam_types[name]
        if many != isinstance(value, list):
            wanted = "a list" if many else "one value"
            raise ValueError(f"hyperparameter {name} takes {wanted}, not {value!r}")
        return [_converted(name, kind, x) for x in value] if many else _converted(name, kind, value)

    def set_hparam(self, name: str, value: Any) -> None:
        setattr(self, name, self._checked(name, value))

    def del_hparam(self, name: str) -> None:
        if self._hparam_types.pop(name, None):
            delattr(self, name)

    def override_from_dict(self, values_dict: Any) -> Self:
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    def set_from_map(self, values_map: Any) -> Self:
        return self.override_from_dict(values_map)

    def parse(self, values: str) -> Self:
        kinds = {name: kind for name, (kind, _) in self._hparam_types.items()}
        return self.override_from_dict(parse_values(values, kinds))

    def parse_json(self, values_json: str) -> Self:
        return self.override_from_dict(json.loads(values_json))

    def to_json(self, indent: Any = None, separators: Any = None, sort_keys: bool = False) -> str:
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._hparam_types}

    def get(self, key: str, default: Any = None) -> Any:
        """A default must suit the setting's type, even if it is not needed."""
        if key not in self:
            return default
        if default is not None:
            self._checked(key, default)
        return getattr(self, key)

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def get_model_structure(self) -> Any:
        return self._model_structure

    def __contains__(self, key: str) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"
