"""The base class of all that users can store, and the ways back from a file or a pickle."""

import copy
import dataclasses
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any, ClassVar, Self, TypeAlias

from fastest._files import FilePath
from fastest._store import archive
from fastest._store.archive import FORMAT, Record
from fastest._store.archive import State as State
from fastest._store.left_out import LeftOut

_Function: TypeAlias = Callable[..., Any]

_CLASSES: dict[str, type["Stored"]] = {}
_PICKLERS_BY_VALUE = ("cloudpickle", "joblib.externals.cloudpickle", "dill")
_on_trial: ContextVar[frozenset[int]] = ContextVar("on_trial", default=frozenset())


class Stored:
    """A result or built-in model, declared as `class Fit(Stored, kind="pmf.Fit")`.

    The kind is the public name below `fastest`, and never changes. A dataclass needs nothing more
    if its fields are plain: numbers, text, None, arrays, functions, other `Stored`, and lists,
    tuples and dicts of these. Any other class overrides `_state` and `_from_state`.

    A pickle fails if a function in the state cannot be pickled, so that no worker gets a model
    without it. A result whose numbers are of use alone is declared with `needs_functions=False`.
    """

    _kind: ClassVar[str]
    _needs_functions: ClassVar[bool]

    def __init_subclass__(cls, *, kind: str | None = None, needs_functions: bool = True) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind, cls._needs_functions = kind, needs_functions
            _CLASSES[kind] = cls

    def save(self, path: FilePath) -> None:
        """Write this to a file that `fastest.load` opens, in this version and all later ones.

        The file holds plain arrays and a JSON header, and no functions of your own. If writing
        fails, an earlier file of that name is left as it was.

        Parameters
        ----------
        path : str or path-like
            Used as given. The usual suffix is ".npz".

        Examples
        --------
        >>> from fastest import pmf
        >>> pmf.Measure([1.0, 3.0]).save("measure.npz")
        """
        archive.write(path, Record(self._kind, _mapped(self._state(), _for_file)))

    def _state(self) -> State:
        """By default, the arguments of a dataclass."""
        return {name: getattr(self, name) for name in self._arguments()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(**state)

    def _with_model(self, model: Callable[..., Any]) -> Self:
        """This result with the `model` that `load` was given."""
        raise TypeError(f"model is only for a saved fit, and this file holds a {self._kind}")

    @classmethod
    def _arguments(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.init]  # type: ignore[arg-type]

    def __reduce__(self) -> str | tuple[Any, ...]:
        state = self._state() if self._needs_functions else _mapped(self._state(), _for_pickle)
        return restore, (FORMAT, _kind_or_class(self), state)

    def __setstate__(self, old: Any) -> None:
        """Only pickles from before the first format arrive here."""
        state = import_module("fastest._migrations").state_of_today(type(self), old)
        vars(self).update(vars(self._from_state(state)))

    # Or `copy` would go through `__reduce__`, and lose functions.
    def __copy__(self) -> Self:
        return self._from_state(self._state())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._from_state(copy.deepcopy(self._state(), memo))


def load(path: FilePath, model: _Function | list[_Function] | None = None) -> Any:
    """Open a result that its `save` method wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    model : callable or list of callable, optional
        The model of a fit, if it was your own; for a global fit, also a list with each set's.
        Without it the fit has all its numbers, but cannot give what needs the model, such as
        `predict(t)` and `interval`.

    Returns
    -------
    object
        A result of the kind that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved result, or needs a later version of fastest; or if
        `model` gives other values than the fit's own did.

    Examples
    --------
    >>> import fastest
    >>> fastest.pmf.Measure([1.0, 3.0]).save("measure.npz")
    >>> float(fastest.load("measure.npz").mean())
    2.0
    """
    if model is not None and not all(map(callable, model if isinstance(model, list) else [model])):
        raise TypeError(f"model must be a function or a list of them, not {model!r}")
    result = archive.read(path, lambda kind, state: class_of(kind)._from_state(state))
    return result if model is None else result._with_model(model)


def restore(number: int, kind: str | type[Stored] | None, state: State) -> Any:
    """The object with this state, in the format of this number. A function has the kind None."""
    archive.require_known_format(number, "this pickle")
    if kind is None:
        return _function(**state)
    return (kind if isinstance(kind, type) else class_of(kind))._from_state(state)


def class_of(kind: str) -> type[Stored]:
    part = kind.partition(".")[0]
    import_module(f"fastest.{part}" if part in ("pmf", "spde") else "fastest._table")
    if kind not in _CLASSES:
        raise ValueError(f"the kind {kind!r} is unknown; a later version of fastest may know it")
    return _CLASSES[kind]


def _kind_or_class(value: Stored) -> str | type[Stored]:
    """A user's subclass has no kind of its own."""
    return value._kind if _CLASSES[value._kind] is type(value) else type(value)


def _mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The same lists, tuples and dicts, with all else converted."""
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, convert) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, convert) for key, item in value.items()}
    return convert(value)


def _for_file(value: Any) -> Any:
    """A model that is built on a user's function is left out whole, as `model=` replaces it."""
    if callable(value) and not _is_built_in(value):
        return LeftOut.of(value)
    if isinstance(value, Stored):
        return Record(value._kind, _mapped(value._state(), _for_file))
    return value


def _is_built_in(function: Any) -> bool:
    if not isinstance(function, Stored) or not isinstance(_kind_or_class(function), str):
        return archive.is_numpy_function(function)
    parts: list[Any] = []
    _mapped(function._state(), parts.append)
    return all(_is_built_in(part) for part in parts if callable(part))


@dataclasses.dataclass(frozen=True)
class _Pickled:
    """Is unpickled as the object of this kind and state."""

    kind: str | type[Stored] | None
    state: State

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (FORMAT, self.kind, self.state)


def _for_pickle(value: Any) -> Any:
    if isinstance(value, LeftOut):
        return _Pickled(None, {"name": value.name})
    if not callable(value):
        if isinstance(value, Stored):
            return _Pickled(_kind_or_class(value), _mapped(value._state(), _for_pickle))
        return value
    if id(value) in _on_trial.get():  # The model is a method of an object that keeps the fit.
        return value
    token = _on_trial.set(_on_trial.get() | {id(value)})
    try:
        return _function_for_pickle(value)
    finally:
        _on_trial.reset(token)


def _function_for_pickle(function: Callable[..., Any]) -> Any:
    with suppress(Exception):  # Pickling fails with many kinds of error.
        pickle.dumps(function)
        return function
    # Dask and joblib can send a lambda. We cannot see who is pickling, only who may be.
    state: State = {"name": LeftOut.of(function).name}
    for pickler in filter(None, map(sys.modules.get, _PICKLERS_BY_VALUE)):
        with suppress(Exception):
            state |= {"code": pickler.dumps(function), "python": sys.implementation.cache_tag}
            break
    return _Pickled(None, state)


def _function(name: str, code: bytes = b"", python: str = "") -> Callable[..., Any]:
    """A function that was pickled by value, if this process can have it. Files never get here."""
    if python == sys.implementation.cache_tag:  # Another version's byte code could crash.
        with suppress(Exception):
            return pickle.loads(code)
    return LeftOut(name)
