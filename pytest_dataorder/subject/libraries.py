"""Tells installed libraries, which a template may import, from the user's code, which it must not."""

import platform
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import Distribution, PackageNotFoundError, version
from pathlib import Path
from types import ModuleType

from .packed import Sources

_INSTALL_FOLDERS = ("/site-packages/", "/dist-packages/")
_DATA_LIBRARIES = (
    *("torch", "numpy", "torchdata", "accelerate", "transformers", "lightning", "pytorch-lightning"),
    *("datasets", "grain", "litdata", "webdataset", "mosaicml-streaming"),
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"


def file_of(module: object) -> str | None:
    # Not getattr: lazy modules import things when asked.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return file if isinstance(file, str) else None


def is_library(name: str) -> bool:
    file = file_of(sys.modules.get(name))
    if file is None or not is_installed(file):
        return False
    site = next((file.rpartition(part)[0] + part for part in _INSTALL_FOLDERS if part in file), None)
    return site is None or name.partition(".")[0] not in _installed_from_source(site)


def used_by(module: str | None) -> list[str]:
    """The libraries whose names a module has bound: a first guess at what its ranks will import."""
    values = vars(sys.modules[module]).values() if module in sys.modules else ()
    homes = (value.__name__ if isinstance(value, ModuleType) else _home_of(value) for value in list(values))
    return [name for name in dict.fromkeys(homes) if name and is_library(name)]


def user_sources(preferred: Iterable[tuple[str, Path]] = ()) -> Sources:
    """Where this process found each of the user's modules."""
    sources: dict[str, str | list[str]] = {}
    for name, module in list(sys.modules.items()):
        file = file_of(module)
        ours = name.startswith(("pytest_dataorder", "__m"))
        if file and file.endswith(".py") and not ours and not is_installed(file) and module.__name__ == name:
            sources[name] = file
    sources.update((name, str(path)) for name, path in preferred)
    for name in list(sources):
        while (name := name.rpartition(".")[0]) and name not in sources:
            if name in sys.modules and not file_of(sys.modules[name]):
                sources[name] = list(vars(sys.modules[name]).get("__path__", ()))
    return sources


def _home_of(value: object) -> str | None:
    home = getattr(value, "__module__", None) if callable(value) else None
    return home if isinstance(home, str) else None


@cache
def is_installed(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or any(part in file for part in _INSTALL_FOLDERS)


@cache
def _installed_from_source(site: str) -> frozenset[str]:
    """Packages installed from a folder, a wheel file or a repository: under tox, the user's own."""
    projects = (Distribution.at(note.parent) for note in Path(site).glob("*.dist-info/direct_url.json"))
    return frozenset(
        file.parts[0].removesuffix(".py")
        for project in projects
        if "conda" not in (project.read_text("INSTALLER") or "")
        for file in project.files or ()
    ) - {"torch"}


def versions(more: Iterable[str] = ()) -> dict[str, str]:
    """The installed versions of the libraries that can decide an order."""
    found = {"python": platform.python_version()}
    for name in sorted({*_DATA_LIBRARIES, *more} - {"pytest"}):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
