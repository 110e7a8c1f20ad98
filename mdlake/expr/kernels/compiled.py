"""The `@kernel` decorator, which compiles a loop over NumPy arrays with Numba when it is first called.

Importing Numba takes longer than most commands do, so nothing here imports it until then. The machine code is
kept on disk: beside the source or, if that folder is read-only, in the user's cache folder.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from importlib import import_module
from typing import Any, TypeVar, cast

Loop = TypeVar("Loop", bound=Callable[..., Any])
_LOADING = threading.RLock()
_TRIED_WITH = ("0.68.",)  # the versions of Numba on which `_load_without_compiler` is known to work


def kernel(loop: Loop) -> Loop:
    """Compile `loop` on first use. It runs without the GIL, and a division by zero gives infinity or NaN.

    A kernel may call the other kernels of its own file. Numba would not notice a change to another file's.
    """
    return cast(Loop, _Kernel(loop))


def kernel_step(step: Loop) -> Loop:
    """Compile a function that a kernel calls in its loop. It must not create or return an array.

    Numba then counts no references to its arguments' arrays, which can take twenty times as long as the work.
    """
    return cast(Loop, _Kernel(step, _nrt=False, forceinline=True))


class _Kernel:
    def __init__(self, loop: Callable[..., Any], **options: bool) -> None:
        update_wrapper(self, loop)
        self._loop, self._options, self._dispatcher = loop, options, None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._dispatcher or self._load())(*arguments, **keywords)

    @property
    def _numba_type_(self) -> Any:
        """Tell Numba what this is, when another kernel calls it."""
        return self._load()._numba_type_

    def _load(self) -> Any:
        with _LOADING:
            if self._dispatcher is None:
                dispatcher = _numba().njit(nogil=True, error_model="numpy", **self._options)(self._loop)
                # With no folder to write to, each process compiles for itself.
                with suppress(RuntimeError, AttributeError):
                    dispatcher.enable_caching()
                    if _numba().__version__.startswith(_TRIED_WITH):
                        _load_without_compiler(dispatcher._cache)
                self._dispatcher = dispatcher
        return self._dispatcher


def _load_without_compiler(stored: Any) -> None:
    """Spare a process a third of a second, by loading stored machine code without setting up the compiler.

    Numba has no option for this, so this uses private names, and only in versions that have been tried. In
    another, machine code that needs more of the setup could end the process, which no `except` can catch.
    """
    usual = stored.load_overload

    def load(signature: Any, context: Any) -> Any:
        with suppress(Exception):
            import_module("numba.core.runtime").rtsys.initialize(context)
            if found := stored._load_overload(signature, context):
                return found
        return usual(signature, context)

    stored.load_overload = load


@cache
def _numba() -> Any:
    import numba
    from numba.core import event

    class Notice(event.Listener):
        """Explains the first pause. Loading a kernel from the disk is not a compilation."""

        given = False

        def on_start(self, started: Any) -> None:
            if not self.given and started.data["dispatcher"].py_func.__module__.startswith("mdlake."):
                self.given = True
                # A person is waiting only at a terminal or in a notebook. Cron would mail the line.
                if sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
                    print("Compiling calculations for this machine. This happens once.", file=sys.stderr)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Notice())  # type: ignore[no-untyped-call]
    return numba
