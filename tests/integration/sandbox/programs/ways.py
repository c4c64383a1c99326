"""Trains a little, and then changes `mine/` in the ways that its arguments name. Each reads back what it wrote."""

import atexit
import bz2
import contextlib
import ctypes
import io
import logging.handlers
import lzma
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from os import unlink
from pathlib import Path

import numpy
import torch
from torch.utils.data import DataLoader, Dataset

WAYS = {}
WRITE = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text('new')"


def way(function):
    """It gets a file of its own, which the user has."""
    WAYS[function.__name__] = function
    return function


def write(file):
    Path(file).write_text("new")


def is_new(file):
    return Path(file).read_text() == "new"


@way
def by_another_name(file):
    unlink(file)
    assert not file.exists()


@way
def archives(file):
    for module in (bz2, lzma):
        with module.open(file, "wt") as packed:
            packed.write("new")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner", "new")
    shutil.unpack_archive(file, file.parent / "unpacked", "zip")
    with tarfile.open(file, "w:gz") as archive:
        archive.add(file.parent / "unpacked", "again")
    shutil.unpack_archive(file, file.parent, "gztar")
    assert is_new(file.parent / "again/inner")


@way
def rotating_log(file):
    handler = logging.handlers.RotatingFileHandler(file, maxBytes=1, backupCount=1)
    handler.emit(logging.makeLogRecord({"msg": "new"}))
    assert (file.read_text(), Path(f"{file}.1").read_text()) == ("new\n", "the user's")


@way
def prunes(file):
    (folder := file.parent / "old").joinpath("new").touch()
    while len(names := sorted(folder.iterdir())) > 1:
        names[-1].unlink()
    assert os.listdir(folder) == ["new"]


@way
def with_numpy(file):
    numpy.savetxt(file, [1.0, 2.0])
    assert numpy.loadtxt(file).tolist() == [1, 2]
    numpy.arange(4).tofile(file)
    numpy.memmap(file, int)[0] = 7
    assert numpy.fromfile(file, int).tolist() == [7, 1, 2, 3]


@way
def with_torch(file):
    for name in (file, file.with_name("größe.pt")):
        torch.save(torch.ones(1), name)
        assert torch.load(name, mmap=True) == 1
    if hasattr(torch.jit, "save"):  # torch 2.16 has dropped it
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), file)
        assert torch.jit.load(file)(torch.ones(1)) == 1
    with torch.profiler.profile() as profile:
        torch.ones(1)
    profile.export_chrome_trace(str(file))
    assert "traceEvents" in file.read_text()


@way
def with_safetensors(file):
    import safetensors.numpy
    import safetensors.torch

    safetensors.numpy.save_file({"x": numpy.ones(1)}, file)
    assert safetensors.torch.load_file(file)["x"] == 1
    safetensors.torch.save_file({"x": torch.zeros(1)}, file)
    assert safetensors.numpy.load_file(file)["x"] == 0


@way
def with_sqlite(file):
    file.write_text("")
    for name, is_uri in ((file, False), (f"file:{file}?mode=rw", True)):
        with contextlib.closing(sqlite3.connect(name, uri=is_uri)) as database, database:
            database.execute("create table if not exists trials (loss)")
            database.execute("insert into trials values (1)")
            rows = database.execute("select * from trials").fetchall()
    assert len(rows) == 2


@way
def with_tables(file):
    import pandas
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.feather
    import pyarrow.fs
    import pyarrow.parquet

    frame = pandas.DataFrame({"loss": [1]})
    for kind in ("csv", "json", "parquet", "feather", "pickle"):
        getattr(frame, f"to_{kind}")(file)
        assert getattr(pandas, f"read_{kind}")(file)["loss"][0] == 1
    table = pyarrow.table({"loss": [2]})
    pyarrow.parquet.write_table(table, file)
    assert pyarrow.parquet.read_table(file) == table
    pyarrow.feather.write_feather(table, file)
    assert pyarrow.feather.read_table(file) == table
    pyarrow.csv.write_csv(table, file)
    assert pyarrow.csv.read_csv(file) == table
    pyarrow.dataset.write_dataset(table, file.parent / "parts", format="parquet")
    assert pyarrow.parquet.read_table(file.parent / "parts") == table
    pyarrow.fs.LocalFileSystem().delete_file(str(file))
    assert not file.exists()


@way
def with_pillow(file):
    from PIL import Image

    Image.new("L", (2, 2)).save(file, "png")
    assert Image.open(file).size == (2, 2)


@way
def through_links(file):
    for link in (os.symlink, os.link):
        link(file.absolute(), name := out / link.__name__)
        name.write_text(link.__name__)
        assert file.read_text() == link.__name__


@way
def from_shared_memory(file):
    write(draft := f"/dev/shm/draft-{os.getpid()}")
    shutil.move(draft, file)
    if hasattr(os, "memfd_create"):  # conda-forge builds Python without it
        os.ftruncate(os.memfd_create("buffer"), 8)
    assert is_new(file)


@way
def in_threads(file):
    with ThreadPoolExecutor() as pool:
        pool.submit(write, file).result()
    assert is_new(file)


@way
def after_the_end(file):
    atexit.register(write, file)
    threading.Thread(target=lambda: (time.sleep(0.1), write(file))).start()


class Changes(Dataset):
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 1

    def __getitem__(self, index):
        write(self.file)
        return index


@way
def in_a_worker(file):
    list(DataLoader(Changes(file), num_workers=1))
    assert is_new(file)


@way
def in_a_spawned_process(file):
    os.environ["PYTHONPATH"] = "src"
    process = multiprocessing.get_context("spawn").Process(target=os.remove, args=(file,))
    main, sys.modules["__main__"] = sys.modules["__main__"], os  # or it would import torch
    process.start()
    sys.modules["__main__"] = main
    process.join()
    assert not file.exists()


@way
def in_another_python(file):
    subprocess.run([sys.executable, "-c", WRITE, file], check=True, env={})
    assert is_new(file)


@way
def in_a_python_below_a_shell(file):
    os.environ["PYTHONPATH"] = "src"
    assert os.system(f'{sys.executable} -c "{WRITE}" {file}') == 0
    assert is_new(file)


@way
def in_a_shell(file):
    assert os.system(f"printf new > {file}; rm -r {file.parent}/old") == 0
    assert is_new(file) and not (file.parent / "old").exists()
    subprocess.run(["mv", file, out], check=True)
    subprocess.run([sys.executable, "-I", "-c", WRITE, file], check=True)
    assert os.spawnlp(os.P_WAIT, "rm", "rm", file) == 0
    assert not file.exists()
    subprocess.run(f"echo new > {out}/own && echo said > /dev/stderr", shell=True, check=True)


@way
def between_python_and_a_shell(file):
    """Each has to see what the other did."""
    (folder := file.parent / "renamed").parent.joinpath("old").rename(folder)
    (folder / "made").mkdir()
    write(out / "draft")
    os.replace(out / "draft", folder / "made/moved")
    subprocess.run(f"cd {folder} && test ! -e ../old && cat made/moved older > made/both", shell=True, check=True)
    assert (folder / "made/both").read_text() == "newthe user's"


@way
def in_native_code(file):
    libc = ctypes.CDLL(None)
    assert libc.truncate(bytes(file), ctypes.c_long(3)) == libc.chmod(bytes(file), 0o600) == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("the", 0o600)


@way
def past_the_patches(file):
    io.FileIO(file, "w").close()


if __name__ == "__main__":
    out, model = Path(sys.argv[1]), torch.nn.Linear(1, 1)
    for batch in torch.arange(8.0).reshape(4, 2, 1):
        model(batch).sum().backward()
    for name in sys.argv[2:]:
        WAYS[name](Path("mine", name, "file"))
