"""Writing a file so that a failure leaves the old one."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

UNFINISHED = ".fastest-unfinished-"  # Begins the name of a file that is still being written.

_STREAMS = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


@contextmanager
def whole_file(path: FilePath, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Like `open(path, mode, **options)`, but `path` changes only if the block ends without error.

    A file that is replaced keeps its permissions and group, and a symbolic link still leads to it.
    A pipe, a device or an open descriptor cannot be replaced, and is written to directly.
    """
    path = Path(path).expanduser()
    descriptor = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", _STREAMS.get(str(path), str(path)))
    if descriptor or (path.exists() and not path.is_file()):
        # Opened again by name, a log that the shell writes to would be emptied.
        with open(os.dup(int(descriptor[1])) if descriptor else path, mode, **options) as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(UNFINISHED + os.urandom(8).hex())
    try:
        if target.exists():
            path.open("ab").close()  # Renaming would get past a write protection.
        with unfinished.open(mode.replace("w", "x"), **options) as file:
            with suppress(OSError):  # There is no old file, or the file system has no permissions.
                shutil.copymode(target, unfinished)
                if hasattr(os, "chown"):
                    os.chown(unfinished, -1, target.stat().st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(unfinished)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            unfinished.unlink()
