"""Settings: dataclass fields declared once, checked alike from Python, TOML, flags and checkpoints."""

import contextlib
import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NoReturn, Self

import msgspec
from msgspec import Meta

from policygrad.errors import UsageError, suggest

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]

CODE_PREFIX = "python:"


def setting(default: Any, help: str) -> Any:
    """Declare a field. A subclass changes only its default by plain assignment, and keeps the help."""
    return dataclasses.field(default=default, metadata={"help": help})


@dataclasses.dataclass(frozen=True)
class MissingCode:
    """Stands for a user's function of which a file kept only the name, since files hold no code."""

    setting: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(
            f"This agent was made with {self.setting}={self.name}, and files hold no code. "
            "Pass the same algorithm again: pg.load(path, algorithm=...)."
        )


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`, converted from text where need be."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) and value.lower() == "none" and type(None) in (kind, *typing.get_args(kind)):
        return None
    is_text = str in (kind, *typing.get_args(kind))  # a name may look like a number, or hold a space
    try:
        result = msgspec.convert(value if is_text else _as_typed(value), kind, strict=False)
    except msgspec.ValidationError as error:
        choices = choices_of(kind)
        reason = suggest(str(value), choices) if choices else f"{str(error).replace('`', '')}."
        raise UsageError(f"{name} cannot be {value!r}. {reason}") from None
    if isinstance(result, float) and not math.isfinite(result):
        raise UsageError(f"{name} cannot be {value!r}. Expected a finite number.")
    return result


def _as_typed(value: Any) -> Any:
    """Reads numbers as Python does, such as .99 and 100_000, and lists of them such as 64,64."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [_as_typed(word) for item in value for word in item.replace(",", " ").split()]
    for number in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return number(value)
    return value


def choices_of(kind: Any) -> tuple[str, ...]:
    """The words that a `Literal` type allows."""
    if typing.get_origin(kind) is typing.Literal:
        return typing.get_args(kind)
    return tuple(choice for option in typing.get_args(kind) for choice in choices_of(option))


class Description(typing.NamedTuple):
    kind: Any  # the type of the values that a file or a flag can give
    takes_code: bool
    default: Any
    help: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen dataclass whose fields are checked against their annotations."""

    given: ClassVar[frozenset[str]]  # the names that this object was made with, even at their defaults

    def __new__(cls, *unnamed: Any, **values: Any) -> Self:
        if unnamed:
            raise UsageError(f"{cls.__name__} takes only named settings, and was given {unnamed[0]!r}.")
        self = super().__new__(cls)
        object.__setattr__(self, "given", frozenset(values))
        return self

    def __post_init__(self) -> None:
        for name, field in self.describe().items():
            value = getattr(self, name)
            if field.takes_code and isinstance(value, str) and value.startswith(CODE_PREFIX):
                value = MissingCode(name, value.removeprefix(CODE_PREFIX))
            elif not (field.takes_code and callable(value)):
                value = checked(name, value, field.kind)
            object.__setattr__(self, name, value)

    @classmethod
    @functools.cache
    def describe(cls) -> dict[str, Description]:
        hints = typing.get_type_hints(cls, include_extras=True)
        helps = {
            field.name: field.metadata["help"]
            for base in reversed(cls.__mro__[:-1])
            if dataclasses.is_dataclass(base)
            for field in dataclasses.fields(base)
            if "help" in field.metadata
        }
        described = {}
        for field in dataclasses.fields(cls):
            kind = hints[field.name]
            options = typing.get_args(kind)
            plain = tuple(option for option in options if typing.get_origin(option) is not Callable)
            takes_code = len(plain) < len(options)
            kind = typing.Union[plain] if takes_code else kind  # noqa: UP007
            described[field.name] = Description(kind, takes_code, field.default, helps.get(field.name, ""))
        return described

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        for name in values.keys() - cls.describe().keys():
            raise UsageError(f"{cls.__name__} has no setting {name!r}. {suggest(name, cls.describe())}")
        return cls(**values)

    def values_of(self, base: "type[Settings]") -> dict[str, Any]:
        """The settings that this class inherits from `base`, as keywords."""
        return {name: getattr(self, name) for name in base.describe()}

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON, which `from_dict` reads back."""
        return {name: _plain(getattr(self, name)) for name in self.describe()}


def _plain(value: Any) -> Any:
    if isinstance(value, MissingCode):
        return CODE_PREFIX + value.name
    if callable(value):
        return CODE_PREFIX + getattr(value, "__name__", type(value).__name__)
    return "none" if value is None else value
