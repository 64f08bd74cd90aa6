"""A user's Python function as Numba sees it: its code, and the outside values that it reads."""

import dis
import hashlib
import io
import pickle
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

# Numba has its own versions of their functions, or could not compile them anyway.
_LIBRARIES = {"numba", "numpy", "pandas", "scipy", *sys.stdlib_module_names}


def checked(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile with checked indices and NumPy's division, to be inlined in its caller."""
    return numba.njit(
        function,
        error_model="numpy",
        boundscheck=True,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **options,
    )


class UserFunction:
    """A function as it stands now. Two are equal when they would compile to the same code.

    Numba freezes globals and closures, so these count, down through the helpers that it calls.
    """

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self._key = _function_key(function, ())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserFunction) and self._key == other._key

    def jitted(self, **options: Any) -> Callable[..., Any]:
        """A compiled copy, whose plain Python helpers are compiled too.

        Numba cannot pass keywords beside *args, so the copy takes every argument by position.
        """
        copy = _copy(self.function, ())
        code = copy.__code__
        named = code.co_argcount + code.co_kwonlyargcount
        copy.__code__ = code.replace(co_argcount=named, co_kwonlyargcount=0)
        copy.__defaults__ = None
        return checked(copy, **options)


def contents(function: Callable[..., Any]) -> object:
    """A key that changes with all that a callable reads: lists, dicts and objects too.

    If some of that cannot be pickled, the key equals no other.
    """
    pickler = _ContentPickler(buffer := io.BytesIO())
    try:
        pickler.dump(function)
    except Exception:  # An object may refuse in any way.
        return object()
    return hashlib.sha256(buffer.getbuffer()).digest(), tuple(pickler.codes)


class _ContentPickler(pickle.Pickler):
    """It writes a user's functions, classes and modules by content, where pickle writes names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: list[CodeType] = []

    def reducer_override(self, value: Any) -> Any:
        if _is_helper(value):
            self.codes.append(value.__code__)
            return object, (), (_outside_values(value), vars(value))
        if isinstance(value, type) and _is_users(value.__module__):
            return object, (), (value.__bases__, _members(value))
        if isinstance(value, property | staticmethod | classmethod):
            return object, (), value.fget if isinstance(value, property) else value.__func__
        if isinstance(value, ModuleType):
            return str, (value.__name__,), _members(value) if _is_users(value.__name__) else None
        return NotImplemented


def _members(owner: type | ModuleType) -> dict[str, object]:
    return {
        name: member
        for name, member in vars(owner).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }


def _outside_values(function: FunctionType) -> tuple[object, ...]:
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
    return (*_globals(function).values(), *cells, *defaults)


def _copy(function: FunctionType, callers: tuple[object, ...]) -> FunctionType:
    callers = (*callers, function)

    def frozen(value: Any) -> Any:
        if _is_helper(value) and value not in callers:
            return checked(_copy(value, callers))
        return value.copy() if isinstance(value, np.ndarray) else value

    scope = {name: frozen(value) for name, value in _globals(function).items()}
    cells = tuple(CellType(frozen(cell.cell_contents)) for cell in function.__closure__ or ())
    scope["__name__"] = __name__
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)


def _function_key(function: FunctionType, within: tuple[object, ...]) -> object:
    _, attributes = _names(function.__code__)
    values, within = _outside_values(function), (*within, function)
    return function.__code__, *[_key(value, attributes, within) for value in values]


def _key(value: Any, attributes: frozenset[str], within: tuple[object, ...]) -> object:
    if isinstance(value, float | int | complex | str):
        return type(value), value
    if isinstance(value, tuple):
        return type(value), *(_key(item, attributes, within) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, ModuleType) and _is_users(value.__name__) and value not in within:
        reachable = tuple(vars(value).get(name) for name in attributes)
        return value, _key(reachable, attributes, (*within, value))
    if _is_helper(value) and value not in within:
        return _function_key(value, within)
    return None if any(value is outer for outer in within) else id(value)


def _is_helper(value: Any) -> bool:
    return isinstance(value, FunctionType) and _is_users(value.__module__)


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _globals(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in _names(function.__code__)[0] if name in scope}


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that the code reads, and all its names, with those of nested functions."""
    read = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    nested = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return (
        frozenset(read).union(*(inner for inner, _ in nested)),
        frozenset(code.co_names).union(*(inner for _, inner in nested)),
    )
