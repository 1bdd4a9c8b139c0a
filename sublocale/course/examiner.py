"""The process in which one exercise is run. It starts no Python thread, since one would hide a deadlock."""

import faulthandler
import importlib
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TextIO

from sublocale.course.diagnosis import diagnose
from sublocale.course.student import Student

_MOST_OUTPUT = 4000
_MOST_MEMORY = 2 << 30
_HANDLER_SECONDS = 1  # a handler cannot run during one long native call


class _Output(io.RawIOBase):
    """Keeps the start of what is printed, so that a print in an endless loop cannot fill the disk."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb", buffering=0)
        self._room = _MOST_OUTPUT

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._room >= 0:
            self._file.write(bytes(data[: self._room]) + b"\n[and more]\n" * (len(data) > self._room))
            self._room -= len(data)
        return len(data)


def _limit_memory() -> None:
    """So that a list which grows for ever is a MemoryError, and the laptop lives."""
    if sys.platform == "linux":
        import resource

        threading.stack_size(8 << 20)  # stacks count towards the limit, and `ulimit -s` can make them huge
        with suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _give_up_after(seconds: float, stacks: TextIO) -> None:
    """Python's watchdog reads a stack while it changes, and may lose the student's line. So a handler tries first."""

    def give_up(*_: object) -> NoReturn:
        print("Timeout", file=stacks, flush=True)
        faulthandler.dump_traceback(stacks)
        os._exit(1)

    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        seconds += _HANDLER_SECONDS
    faulthandler.dump_traceback_later(seconds, exit=True, file=stacks)


def main(lesson: str, program: str, students_folder: str, patience: str) -> NoReturn:
    """Leaves `journal`, `call`, `output` and `stacks` for `grading`, in the folder above the program's."""
    rubric = importlib.import_module(f"sublocale.course.lessons.{lesson}.rubric")
    checks = {name.removeprefix("check_"): check for name, check in vars(rubric).items() if name.startswith("check_")}
    desk = Path(program).parents[1]
    student = Student(Path(program), lambda *call: (desk / "call").write_text(json.dumps(call)))
    journal, stacks = (desk / "journal").open("w", buffering=1), (desk / "stacks").open("w")

    def passes(step: Callable[[], None]) -> bool:
        _give_up_after(float(patience), stacks)
        finding, student.advice, student.advice_by_words = None, {}, {}
        try:
            step()
        except BaseException as error:
            finding = diagnose(error, student)
        print(json.dumps(finding and asdict(finding)), file=journal)
        return finding is None

    print(json.dumps([(name, check.__doc__) for name, check in checks.items()]), file=journal)
    _limit_memory()
    faulthandler.enable(stacks)
    sys.stdout = sys.stderr = io.TextIOWrapper(_Output(desk / "output"), "utf-8", "replace", write_through=True)
    sys.argv = [program]
    sys.path.append(students_folder)  # last, so that a student's random.py hides nothing
    sys.dont_write_bytecode = True
    if passes(student.load):
        for check in checks.values():
            passes(partial(check, student))
    os._exit(0)  # without waiting for tasks or threads that the student's code left behind
