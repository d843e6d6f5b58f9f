"""Runs code that needs our own MLIR in a helper process, if another package's MLIR may clash.

Arrays are changed in place, functions are called back, and warnings and errors are raised, all as
if the code had run in this process.
"""

import functools
import io
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..errors import CompileError, LaunchError
from ..ir import clashes
from . import worker
from .mirrors import AddressTakenError, ArrayExtent, Mirror

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ATTEMPTS = 4
_REMEMBERED_OBJECTS = 32

definitions: dict[str, tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]] = {}
"""By name, the calls that added to this process's tables, such as `define_helper`. The helper
process repeats them."""


def is_needed() -> bool:
    return not (clashes.is_ours_loaded() or worker.is_helper()) and clashes.may_clash()


def isolated(function: _Function) -> _Function:
    """Run a module-level function in the helper if needed. Its arguments and result hold no IR."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if is_needed():
            return _call_in_helper(call, arguments, keywords)
        return function(*arguments, **keywords)

    return cast(_Function, call)


class Remote:
    """A proxy for `make(*arguments)`, or for its attribute at `path`, which lives in the helper."""

    def __init__(
        self, make: Callable[..., Any], *arguments: Any, path: tuple[str, ...] = ()
    ) -> None:
        self._recipe, self._path = (make, arguments), path

    def part(self, name: str) -> Any:
        """A proxy for an attribute that cannot be copied out of the helper."""
        make, arguments = self._recipe
        return Remote(make, *arguments, path=(*self._path, name)).made()

    def made(self) -> Any:
        """Make the object in the helper now, so that its errors are raised here. Returns `self`."""
        _call_in_helper(_is_method, (self._recipe, self._path), {})
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        place = self._recipe, (*self._path, name)
        if not _call_in_helper(_is_method, place, {}):
            return _call_in_helper(_find, place, {})
        return lambda *arguments, **keywords: _call_in_helper(
            _invoke, (place, *arguments), keywords
        )


@functools.lru_cache(_REMEMBERED_OBJECTS)
def _made(recipe: tuple[Callable[..., Any], tuple[Any, ...]]) -> Any:
    return recipe[0](*recipe[1])


def _find(recipe: Any, path: tuple[str, ...]) -> Any:
    return functools.reduce(getattr, path, _made(recipe))


def _is_method(recipe: Any, path: tuple[str, ...]) -> bool:
    return callable(_find(recipe, path))


def _invoke(place: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return _find(*place)(*arguments, **keywords)


class _Request(pickle.Pickler):
    """Pickles a call. Arrays and the caller's own functions are passed by reference."""

    def __init__(self, content: object, callbacks: list[Any]) -> None:
        super().__init__(file := io.BytesIO())
        self.views: list[ArrayExtent] = []
        self.callbacks = {id(it): it for it in callbacks if callable(it)}
        self.dump(content)
        self.data = file.getvalue()

    def persistent_id(self, item: Any) -> Any:
        is_array = isinstance(item, getattr(sys.modules.get("numpy"), "ndarray", ()))
        if is_array and item.size and not item.dtype.hasobject:
            self.views.append(ArrayExtent.of(item))
            return "array", len(self.views) - 1
        return ("callback", id(item)) if id(item) in self.callbacks else None

    def take_back(self, contents: list[bytes]) -> None:
        for view, data in zip(self.views, contents, strict=False):
            if view.is_writable:
                view.write(data)

    def answer(self, question: Any) -> Any:
        key, arguments, contents = question
        self.take_back(contents)
        try:
            result = self.callbacks[key](*arguments)
        except Exception as error:
            if contents:
                raise  # It is the caller's own error, such as a failed assertion in `after_each`.
            return None, error, []
        return (None, None, [it.read() for it in self.views]) if contents else (result, None, [])


def _call_in_helper(function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
    given = [it for *_, own in definitions.values() for it in own.values()]
    try:
        content = list(definitions.values()), function, arguments, keywords
        request = _Request(content, [*given, *keywords.values()])
    except (pickle.PicklingError, TypeError, AttributeError) as cause:
        raise LaunchError(f"expected arrays, numbers or bytes ({cause})") from None
    contents, may_move = [it.read() for it in request.views], not keywords.get("memory")
    for _ in range(_ATTEMPTS):
        try:
            result, error, caught, contents = worker.call(
                _serve, request.data, request.views, contents, may_move, set(map(id, given)),
                answer=request.answer,
            )  # fmt: skip
        except AddressTakenError:
            worker.stop_all()  # A new helper gets another address layout.
            continue
        except (OSError, worker.WorkerDied) as cause:
            raise CompileError(f"the helper process that holds our MLIR failed ({cause})") from None
        request.take_back(contents)
        for warning in caught:
            warnings.warn_explicit(*warning)
        if error is not None:
            raise error
        return result
    raise LaunchError(
        "the helper process that holds our MLIR has no room at the addresses of these arrays; "
        "check this kernel in an environment with no other MLIR package"
    )


def _serve(
    data: bytes,
    views: list[ArrayExtent],
    contents: list[bytes],
    may_move: bool,
    for_threads: set[int],
) -> Any:
    """Run one call in the helper.

    Other callbacks see the arrays' current contents, but those in `for_threads` run too often for
    that.
    """
    mirror = Mirror(views, may_move)

    def read() -> list[bytes]:
        return [it.read(mirror.shift(it)) for it in views]

    def write(contents: list[bytes]) -> None:
        for view, data in zip(views, contents, strict=False):
            view.write(data, mirror.shift(view))

    def call_back(key: int, *arguments: Any) -> Any:
        shown = [] if key in for_threads else [*read(), b""]
        result, error, contents = worker.ask_caller((key, arguments, shown))
        if error is not None:
            raise error
        write(contents)
        return result

    class Reader(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> Any:
            kind, key = reference
            return (
                mirror.array(views[key]) if kind == "array" else functools.partial(call_back, key)
            )

    result, error = None, None
    try:
        write(contents)
        earlier, function, arguments, keywords = Reader(io.BytesIO(data)).load()
        for define, its_arguments, its_keywords in earlier:
            define(*its_arguments, **its_keywords)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                result = function(*arguments, **keywords)
            except Exception as raised:
                error = raised.with_traceback(None)
        return (
            result,
            error,
            [(it.message, it.category, it.filename, it.lineno) for it in caught],
            read(),
        )
    finally:
        mirror.close()
