"""Makes seeded random changes in the current folder, and prints what each one came to.

Usage: random_operations.py SEED COUNT
"""

import ctypes
import errno
import os
import random
import stat
import sys
from collections.abc import Callable

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
SYS_OPENAT2 = 437
chance = random.Random(int(sys.argv[1]))


def name() -> str:
    parts = chance.choices(["a", "b", "c"], k=chance.choice([1, 1, 2, 2, 3]))
    return "/".join(parts) + chance.choice([""] * 17 + ["/", "/.", "/../b"])


def mode() -> int:
    return chance.choice([0o777, 0o755, 0o755, 0o700, 0o666, 0o644, 0o555, 0o444, 0o200])


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def use(descriptor: int) -> object:
    try:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            os.write(descriptor, chance.randbytes(chance.randrange(9)))
        return oct(status.st_mode), os.get_inheritable(descriptor)
    finally:
        os.close(descriptor)


def flags() -> int:
    chosen = chance.choice([os.O_RDONLY, os.O_WRONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag, odds in [(os.O_CREAT, 7), (os.O_EXCL, 2), (os.O_TRUNC, 3), (os.O_APPEND, 3), (os.O_NOFOLLOW, 2)]:
        chosen |= flag if chance.randrange(10) < odds else 0
    return chosen


def open_file() -> object:
    return use(os.open(name(), flags(), mode()))


def open_in_folder() -> object:
    folder = os.open(name(), os.O_PATH)
    try:
        return use(os.open(name(), flags(), mode(), dir_fd=folder))
    finally:
        os.close(folder)


def reopen() -> object:
    handle = os.open(name(), os.O_PATH)
    try:
        return use(os.open(f"/proc/self/fd/{handle}", os.O_WRONLY | os.O_NONBLOCK))
    finally:
        os.close(handle)


def link() -> None:
    old, new = name(), name()
    # Undo makes a named pipe anew, so it cannot join two names of one.
    if not (os.path.exists(old) and stat.S_ISFIFO(os.lstat(old).st_mode)):
        os.link(old, new, follow_symlinks=False)


def link_nameless() -> object:
    descriptor = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o644)
    os.write(descriptor, b"nameless")
    try:
        return checked(LIBC.linkat(AT_FDCWD, f"/proc/self/fd/{descriptor}".encode(), AT_FDCWD, name().encode(), 0x400))
    finally:
        os.close(descriptor)


def rename_with_flags() -> object:
    return checked(LIBC.renameat2(AT_FDCWD, name().encode(), AT_FDCWD, name().encode(), chance.choice([1, 2])))


def set_mode_by_descriptor() -> None:
    descriptor = os.open(name(), os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.fchmod(descriptor, mode())
    finally:
        os.close(descriptor)


def set_time() -> object:
    path = name()
    os.utime(path, (1, 2), follow_symlinks=False)
    return os.lstat(path).st_mtime


OPERATIONS: list[tuple[int, Callable[[], object]]] = [
    (8, open_file),
    (1, open_in_folder),
    (1, reopen),
    (1, link_nameless),
    (6, lambda: os.mkdir(name(), mode())),
    (2, lambda: os.rmdir(name())),
    (3, lambda: os.unlink(name())),
    (4, lambda: os.rename(name(), name())),
    (2, rename_with_flags),
    (1, link),
    (1, lambda: os.symlink(name(), name())),
    (1, lambda: os.mkfifo(name(), mode())),
    (2, lambda: os.chmod(name(), mode() | 0o500)),
    (1, set_mode_by_descriptor),
    (1, lambda: os.truncate(name(), chance.randrange(20))),
    (1, lambda: os.chown(name(), os.getuid(), -1)),
    (1, set_time),
    (1, lambda: os.umask(chance.choice([0o022, 0o077, 0o002]))),
]

weights = [weight for weight, _ in OPERATIONS]
for _ in range(int(sys.argv[2])):
    index = chance.choices(range(len(OPERATIONS)), weights)[0]
    try:
        print(index, OPERATIONS[index][1]())
    except OSError as error:
        print(index, errno.errorcode[error.errno or 0])
