"""A numba cache that is keyed on everything that is compiled into a kernel.

numba compiles a kernel's callees and global constants into it, but checks only the kernel's own
source file. The fingerprint here also covers the source of each module whose functions or classes
the kernel transitively uses, and the value of each constant.
"""

import hashlib
import inspect
import logging
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

_logger = logging.getLogger("shoal")


def enable_cache(dispatcher: Any) -> None:
    """Cache the compilations of a numba function, if there is a writable directory."""
    try:
        function_cache: Any = FunctionCache(dispatcher.py_func)  # type: ignore[no-untyped-call]
    except RuntimeError:  # numba's error when none of its directories is writable
        _warn_cache_unwritable()
        return
    function_cache._cache_file = _KernelStore(dispatcher, Path(function_cache.cache_path))
    dispatcher._cache = function_cache


def compute_fingerprint(dispatcher: Any) -> str:
    """Hash the compiler's version and all that the numba function `dispatcher` depends on."""
    packages = {"shoal", _get_package(dispatcher.__module__)}
    dependencies = _describe_value(dispatcher, (), packages, set())
    return _hash_text(repr([numba.__version__, np.__version__, *dependencies]))


class _KernelStore:
    """Replaces numba's `IndexDataCacheFile` with one such file for each fingerprint and signature.

    numba reuses numbered data files and writes the index first. With a shared index, a concurrent
    or killed process would leave an entry that points to another compilation.
    """

    def __init__(self, dispatcher: Any, directory: Path) -> None:
        self._dispatcher, self._directory = dispatcher, directory
        module_name = dispatcher.__module__.rpartition(".")[2]
        self._prefix = f"{module_name}.{dispatcher.__qualname__}.{sys.implementation.cache_tag}."
        compute_fingerprint(dispatcher)  # reads the sources now, before an upgrade can replace them

    def load(self, key: Any) -> Any:
        return self._open_file(key).load(key)

    def save(self, key: Any, data: Any) -> None:
        try:
            self._delete_files(keep_prefix=self._prefix + self._fingerprint)
            self._open_file(key).save(key, data)
        except OSError:  # such as a full disk
            _warn_cache_unwritable()

    def flush(self) -> None:
        self._delete_files(keep_prefix=None)

    @cached_property
    def _fingerprint(self) -> str:
        """Computed at the first call, because a kernel may use globals that are defined later."""
        return compute_fingerprint(self._dispatcher)

    def _open_file(self, key: Any) -> Any:
        key_hash = _hash_text(repr([key, *_list_field_names(key[0])]))
        name = f"{self._prefix}{self._fingerprint}.{key_hash}"
        return IndexDataCacheFile(str(self._directory), name, self._fingerprint)  # type: ignore[no-untyped-call]

    def _delete_files(self, keep_prefix: str | None) -> None:
        for path in self._directory.glob(f"{self._prefix}*.nb[ic]"):
            if not (keep_prefix and path.name.startswith(keep_prefix)):
                path.unlink(missing_ok=True)


def _describe_value(
    value: Any, attribute_names: tuple[str, ...], packages: set[str], visited: set[Any]
) -> Iterator[object]:
    """Yield a description of `value` that is the same in every process."""
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, tuple):
        yield len(value), getattr(value, "_fields", None)
        for item in value:
            yield from _describe_value(item, attribute_names, packages, visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if _get_package(value.__name__) in packages and (value, attribute_names) not in visited:
            visited.add((value, attribute_names))
            attributes = _select_values(vars(value), attribute_names)
            yield from _describe_value(attributes, attribute_names, packages, visited)
    elif hasattr(value, "__qualname__"):
        yield value.__qualname__, sorted(getattr(value, "targetoptions", {}).items())
        definition = inspect.unwrap(value)  # the Python function of a kernel or an intrinsic
        module_name = getattr(definition, "__module__", None) or ""
        if _get_package(module_name) in packages and definition not in visited:
            visited.add(definition)
            yield _hash_source(inspect.getfile(sys.modules[module_name]))
            if isinstance(definition, FunctionType):
                yield from _describe_references(definition, packages, visited)
    else:
        yield repr(value)


def _describe_references(
    function: FunctionType, packages: set[str], visited: set[Any]
) -> Iterator[object]:
    names = tuple(_list_names(function.__code__))
    closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
    references = (_select_values(function.__globals__, names), function.__defaults__, closure)
    return _describe_value(references, names, packages, visited)


def _select_values(namespace: dict[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(namespace[name] for name in names if name in namespace)


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _list_field_names(argument_types: Any) -> Iterator[str]:
    """Yield the fields of named tuple arguments, whose order numba's type names omit."""
    for argument_type in argument_types:
        if isinstance(argument_type, numba.types.BaseTuple):
            yield from getattr(argument_type, "fields", ())
            yield from _list_field_names(argument_type)


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _hash_source(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@cache
def _warn_cache_unwritable() -> None:
    _logger.warning(
        "cannot write numba's cache, so every start compiles the kernels again; "
        "set NUMBA_CACHE_DIR to a writable directory"
    )
