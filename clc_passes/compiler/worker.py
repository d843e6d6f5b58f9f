"""Runs LLVM's back end in a helper process, so that its crashes do not end the caller.

LLVM calls abort() on code that it cannot select, and no handler can recover from that. Helpers stay
alive between calls, since starting one takes longer than a compile.
"""

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, TypeVar

Result = TypeVar("Result")


class WorkerDied(Exception):
    """The helper process ended. The error's text is the first line that it printed."""


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the caller.
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: object, answer: Callable[[Any], object]) -> Any:
        """Send a request, and return the result.

        `answer` replies to the helper's questions meanwhile.
        """
        is_done, message = self._exchange(request)
        while not is_done:
            is_done, message = self._exchange(answer(message))
        return message

    def _exchange(self, message: object) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        start = self._log.seek(0, os.SEEK_END)
        try:
            pickle.dump(message, requests)
            requests.flush()
            return pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(start)
            printed = self._log.readline().decode(errors="replace").strip()
            raise WorkerDied(printed or f"the back end ended with status {status}") from None

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._log, self._process:
            self._process.kill()


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def stop_all() -> None:
    while _idle:
        _idle.pop().stop()


def _take() -> _Worker:
    with suppress(IndexError):
        while not (worker := _idle.pop()).is_alive:
            worker.stop()
        return worker
    return _Worker()


def call(
    function: Callable[..., Result], *arguments: Any, answer: Callable[[Any], object] = id
) -> Result:
    """Call a module-level function in a helper, under this process's environment variables.

    `answer` runs here, each time that the function calls `ask_caller`.
    """
    worker = _take()
    try:
        result, error = worker.ask((function, arguments, dict(os.environ)), answer)
    except BaseException:
        worker.stop()
        raise
    _idle.append(worker)
    if error is not None:
        raise error
    return result


_to_caller: list[BinaryIO] = []
"""In a helper, the pipes for requests and for replies."""


def is_helper() -> bool:
    return bool(_to_caller)


def ask_caller(question: object) -> Any:
    requests, replies = _to_caller
    pickle.dump((False, question), replies)
    replies.flush()
    return pickle.load(requests)


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _to_caller.extend((requests, replies))
    while requests.peek(1):
        function, arguments, environment = pickle.load(requests)
        if environment != os.environ:
            os.environ.clear()
            os.environ.update(environment)
        reply: tuple[Any, Exception | None]
        try:
            reply = function(*arguments), None
        except Exception as error:
            reply = None, error
        pickle.dump((True, reply), replies)
        replies.flush()
