from catalog import setups_of
from marks import slow

_SLOW = ("grain", "litdata")
_NEEDS = {
    "test_what_trainers_write.py": "lightning",
    "test_token_streams.py": "datasets",
    "test_energon.py": "energon",
    "test_gpu_paths.py": "lightning",
    "test_drivers.py": "lightning",
    "test_installed_programs.py": "transformers",
    "test_whole_resume.py": "lightning",
}


def pytest_addoption(parser):
    parser.addoption("--stacks", default="", help="the stacks of the catalog to run, with commas between")
    parser.addoption("--record", action="store_true", help="confirm the verdicts without the plugin, and store them")


def pytest_ignore_collect(collection_path, config):
    needed = _NEEDS.get(collection_path.name)
    return (needed and needed not in config.getoption("stacks")) or None


def pytest_generate_tests(metafunc):
    stacks = metafunc.config.getoption("stacks").split(",")
    assert all(map(setups_of, stacks))  # a missing library is an error, not a skip
    if "stack" in metafunc.fixturenames:
        metafunc.parametrize("stack", [slow(stack) if stack in _SLOW else stack for stack in stacks])
