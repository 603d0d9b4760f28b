"""Reports that are dictionaries, as their JSON files are, and whose keys are typed attributes too."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints


class Report(dict[str, Any]):
    """A subclass annotates its keys. Parts that are annotated as reports, also within lists and dicts, become so."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        hints = get_type_hints(type(self))
        super().__init__({name: _typed(value, hints.get(name)) for name, value in values.items()})

    if not TYPE_CHECKING:  # a type checker should know only the annotated names

        def __getattr__(self, name):
            try:
                return self[name]
            except KeyError:
                raise AttributeError(f"this {type(self).__name__} has no {name!r}") from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


def _typed(value: Any, hint: Any) -> Any:
    if get_origin(hint) is dict:
        return {name: _typed(part, get_args(hint)[1]) for name, part in value.items()}
    if get_origin(hint) is list:
        return [_typed(part, get_args(hint)[0]) for part in value]
    return hint(value) if isinstance(hint, type) and issubclass(hint, Report) else value
