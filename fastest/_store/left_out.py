"""What takes the place of a user's function that could not be stored."""

from dataclasses import dataclass
from typing import Any, NoReturn


class LeftOutError(ValueError):
    """A result needs a function that was not stored with it."""


@dataclass(frozen=True, repr=False)
class LeftOut:
    """A function of which only the name is known."""

    name: str

    @classmethod
    def of(cls, function: Any) -> "LeftOut":
        return cls(getattr(function, "__name__", None) or repr(function))

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise LeftOutError(
            f"this needs your function {self.name}, and the result was stored without it. If it is "
            "the model, open the saved result with fastest.load(path, model=...); otherwise "
            "compute the result again"
        )

    def __repr__(self) -> str:
        return self.name
