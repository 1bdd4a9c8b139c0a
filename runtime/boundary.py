"""The edges of the user's blocks, such as `on` and `trace`."""

from typing import Any

from sublocale.runtime.deferred import settle_own
from sublocale.runtime.place import announce_finished_kernels, finish_own_work
from sublocale.runtime.scope import changed


class Boundary(changed):
    """A change of scope that no pending expression crosses. With `waits`, neither does queued work on the way out."""

    __slots__ = ("_waits",)

    def __init__(self, waits: bool = False, **changes: Any) -> None:
        super().__init__(**changes)
        self._waits = waits

    def __enter__(self) -> Any:
        try:
            settle_own()
        except MemoryError:  # it is raised where the value is used
            pass
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[1] is None:
                settle_own()
        finally:
            super().__exit__()
        if self._waits and not isinstance(exception[1], KeyboardInterrupt):
            finish_own_work()
        if "observers" in self._changes:
            announce_finished_kernels()
