"""Tells installed libraries from the user's own code.

A fork server may preload a library, but never the user's code, which each rank has to import anew. This module also
lists the library versions for reports and locks.
"""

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
_CONSOLE_SCRIPTS = sysconfig.get_path("scripts") + "/"


def file_of(module: object) -> str | None:
    # We avoid getattr, because it makes a lazy module import things.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return file if isinstance(file, str) else None


def is_library(name: str) -> bool:
    """True if the named module is already imported, and belongs to the standard library or an installed package.

    A package that was installed from source counts as the user's code.
    """
    file = file_of(sys.modules.get(name))
    if file is None or not is_installed(file):
        return False
    for folder in _INSTALL_FOLDERS:
        if folder in file:
            site = file.rpartition(folder)[0] + folder
            return name.partition(".")[0] not in _installed_from_source(site)
    return True  # It is in the standard library.


def used_by(module: str | None) -> list[str]:
    """Returns the libraries that a module's globals come from, as a first guess at what its ranks will import."""
    values = vars(sys.modules[module]).values() if module in sys.modules else ()
    module_names = (
        value.__name__ if isinstance(value, ModuleType) else _defining_module(value) for value in list(values)
    )
    return [name for name in dict.fromkeys(module_names) if name and is_library(name)]


def user_sources(preferred: Iterable[tuple[str, Path]] = ()) -> Sources:
    """Maps each of the user's imported modules to where this process found it, so that ranks load the same files.

    The (name, file) pairs in `preferred` override what `sys.modules` says.
    """
    sources: dict[str, str | list[str]] = {}
    for name, module in list(sys.modules.items()):
        file = file_of(module)
        is_ours_or_main = name.startswith(("pytest_dataorder", "__m"))
        if file and file.endswith(".py") and not is_ours_or_main and not is_installed(file) and module.__name__ == name:
            sources[name] = file
    sources.update((name, str(path)) for name, path in preferred)
    _add_namespace_packages(sources)
    return sources


def _add_namespace_packages(sources: dict[str, str | list[str]]) -> None:
    """Adds the folders of each parent package that has no `__init__.py`."""
    for name in list(sources):
        parent = name.rpartition(".")[0]
        while parent and parent not in sources:
            if parent in sys.modules and not file_of(sys.modules[parent]):
                sources[parent] = list(vars(sys.modules[parent]).get("__path__", ()))
            parent = parent.rpartition(".")[0]


def _defining_module(value: object) -> str | None:
    module_name = getattr(value, "__module__", None) if callable(value) else None
    return module_name if isinstance(module_name, str) else None


@cache
def is_installed(file: str) -> bool:
    """True if the file is in the standard library, or in a site-packages or dist-packages folder."""
    return file.startswith(_STANDARD_LIBRARY) or any(part in file for part in _INSTALL_FOLDERS)


def is_users_code(file: str) -> bool:
    """True if a message may point to this file. A console script such as `yolo` is a stub that pip wrote."""
    return not is_installed(file) and not file.startswith(_CONSOLE_SCRIPTS)


@cache
def _installed_from_source(site: str) -> frozenset[str]:
    """Returns the top-level packages in `site` that were installed from a folder, a wheel file or a repository.

    Under tox, the user's own project is installed that way. torch counts as a library however it was installed.
    """
    packages: set[str] = set()
    for direct_url in Path(site).glob("*.dist-info/direct_url.json"):
        project = Distribution.at(direct_url.parent)
        if "conda" in (project.read_text("INSTALLER") or ""):
            continue  # Ordinary conda packages can have a direct_url.json too.
        files = project.files or ()
        packages.update(file.parts[0].removesuffix(".py") for file in files)
    return frozenset(packages) - {"torch"}


def versions(more: Iterable[str] = ()) -> dict[str, str]:
    """Returns the installed versions of Python, of the libraries that can affect the data order, and of `more`."""
    installed = {"python": platform.python_version()}
    for name in sorted({*_DATA_LIBRARIES, *more} - {"pytest"}):
        with suppress(PackageNotFoundError):
            installed[name] = version(name)
    return installed
