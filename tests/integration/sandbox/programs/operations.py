"""Does random things to the files in its working folder, and prints all that it sees. Takes a seed and a count."""

import errno
import glob
import os
import random
import shutil
import stat
import sys
import tempfile
from pathlib import Path

rng, top = random.Random(sys.argv[1]), os.getcwd()
NAMES = ["a", "b", "c", "d"]
FLAGS = [os.O_WRONLY, os.O_RDWR | os.O_CREAT, os.O_WRONLY | os.O_TRUNC, os.O_WRONLY | os.O_CREAT | os.O_EXCL]


def path():
    """Under one of three folders, of which `out` is free."""
    names = [rng.choice(["mine", "mine", "more", "out"]), *rng.choices(NAMES, k=rng.choice([1, 1, 1, 2, 2, 3]))]
    return os.path.join(rng.choice(["", "", top, "more/.."]), *names)


def any_form():
    return rng.choice([str, Path, os.fsencode])(path())


def write(mode):
    with open(any_form(), mode) as file:
        return file.write(str(rng.random())), file.name


def write_a_descriptor():
    descriptor = os.open(path(), rng.choice(FLAGS), 0o644)
    os.write(descriptor, b"xy")
    os.close(descriptor)


def described(found):
    return (stat.S_IFMT(found.st_mode),) if stat.S_ISDIR(found.st_mode) else (found.st_mode, found.st_size)


def scanned(folder):
    with os.scandir(folder) as entries:
        return sorted((each.path, each.is_symlink(), each.is_dir(follow_symlinks=False)) for each in entries)


def from_inside():
    os.chdir(path())
    try:
        Path(rng.choice(NAMES)).write_text("from inside")
        return os.getcwd(), sorted(os.listdir()), sorted(os.listdir(".."))
    finally:
        os.chdir(top)


def by_a_descriptor():
    descriptor = os.open(path(), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.mkdir("new", dir_fd=descriptor)
        os.rename("new", rng.choice(NAMES), src_dir_fd=descriptor, dst_dir_fd=descriptor)
        return sorted(os.listdir(descriptor))
    finally:
        os.close(descriptor)


def atomically():
    target = path()
    with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(target)) as draft:
        draft.write("whole")
        draft.flush()
        shutil.copyfile(draft.name, target)


def set_the_time():
    if os.path.isfile(file := path()):
        os.utime(file, (5, 5))
        os.chmod(file, 0o600)
        return os.path.getmtime(file)
    return None


def copy_a_folder():
    source, target = path(), path()
    if not os.path.realpath(target).startswith(os.path.realpath(source)):
        shutil.copytree(source, target, symlinks=True)


def everything():
    found = []
    for folder, folders, files in os.walk("."):
        for file in (os.path.join(folder, name) for name in (*folders, *files)):
            found.append((file, os.readlink(file) if os.path.islink(file) else None))
            found.append((file, Path(file).read_text() if os.path.isfile(file) else None))
    return sorted(found, key=str)


OPERATIONS = {
    **{f"open {mode}": lambda mode=mode: write(mode) for mode in ("w", "a", "x", "r+")},
    "os.open": write_a_descriptor,
    "read": lambda: Path(path()).read_text(),
    "touch": lambda: Path(path()).touch(),
    "truncate": lambda: os.truncate(any_form(), 3),
    "mkdir": lambda: os.mkdir(any_form()),
    "makedirs": lambda: os.makedirs(path() + "/", exist_ok=True),
    "remove": lambda: os.remove(any_form()),
    "rmdir": lambda: os.rmdir(any_form()),
    "rmtree": lambda: shutil.rmtree(path()),
    "rename": lambda: os.rename(path(), path()),
    "replace": lambda: Path(path()).replace(path()),
    "copy": lambda: shutil.copy2(path(), path()),
    "copytree": copy_a_folder,
    "symlink": lambda: os.symlink(rng.choice([rng.choice(NAMES), os.path.join(top, path())]), path()),
    "link": lambda: os.link(path(), path()),
    "readlink": lambda: os.readlink(any_form()),
    "realpath": lambda: os.path.realpath(path()),
    "stat": lambda: described(os.stat(any_form())),
    "lstat": lambda: described(os.lstat(any_form())),
    "access": lambda: os.access(path(), os.R_OK),
    "utime": set_the_time,
    "listdir": lambda: sorted(os.listdir(rng.choice([any_form(), "mine"]))),
    "scandir": lambda: scanned(rng.choice([any_form(), "more"])),
    "glob": lambda: (sorted(glob.glob("*/*/[ab]")), sorted(Path("mine").glob("*"))),
    "chdir": from_inside,
    "dir_fd": by_a_descriptor,
    "tempfile": atomically,
}

for step in range(int(sys.argv[2])):
    name = rng.choice(list(OPERATIONS))
    try:
        print(step, name, OPERATIONS[name]())
    except OSError as error:
        named = None if name == "tempfile" else error.filename  # which is random
        print(step, name, "raised", errno.errorcode.get(error.errno), named)
print(*everything(), sep="\n")
