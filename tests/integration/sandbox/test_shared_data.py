"""What a job downloads or builds is made once for a whole check, and only known caches keep it for longer."""

import re

import pytest
from marks import slow

DOWNLOADS = {
    "a dataset": """
        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                if not os.path.exists("data/rows"):
                    os.makedirs("data")
                    urlretrieve(URL, "data/rows.part")
                    os.rename("data/rows.part", "data/rows")
        Rows()
    """,
    "a program of a dataset": """
        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                os.system(f"test -e data || (mkdir data && curl -s --noproxy '*' -o data/rows {URL})")
        Rows()
    """,
    "the script": """
        if not os.path.exists("data"):
            os.mkdir("data")
            urlretrieve(URL, "data/rows")
    """,
}


def imports(url):
    return f"\n        import os, sys, torch; from urllib.request import urlretrieve; URL = {url!r}"


@pytest.mark.parametrize(
    ("who", "kernel"),
    [
        ("a dataset", "overlay"),
        ("a dataset", "landlock"),
        slow("a dataset", "none"),
        slow("a program of a dataset", "overlay"),
        ("the script", "overlay"),
        slow("the script", "landlock"),
    ],
)
def test_a_data_set_is_fetched_once_for_all_cells(user, http_server, who, kernel):
    url, requests = http_server
    waits_for_it = '    assert open("data/rows").read() == "rows"'
    user.script(imports(url) + DOWNLOADS[who] + waits_for_it)
    outcome = user.check("--ranks=1,2", "job.py", "{dir}", kernel=kernel, user="ordinary")
    assert (outcome.code, outcome.changed, len(requests)) == (0, [], 1), outcome.output


@pytest.mark.slow
def test_a_shell_script_that_downloads_and_starts_two_ranks(user, http_server):
    url, requests = http_server
    user.write(
        "job.sh", f"test -e rows || curl -s --noproxy '*' -o rows {url}\ntorchrun --nproc-per-node=2 light.py $1"
    )
    outcome = user.check("--checks=sweep", "--max-cuts=1", "bash", "job.sh", "{dir}")
    assert (outcome.code, outcome.changed, len(requests)) == (0, [], 1), outcome.output


@pytest.mark.parametrize("kernel", ["overlay", slow("landlock")])
def test_shards_that_workers_fetch_during_training(user, http_server, kernel):
    url, requests = http_server
    user.write("job.py", imports(url) + """
        class Shards(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                if not os.path.exists(f"mine/shard-{index}"):
                    urlretrieve(URL, f"mine/shard-{index}")
                return torch.tensor([index + 1.0])
        torch.manual_seed(0)
        model, file, done = torch.nn.Linear(1, 1), f"{sys.argv[1]}/last.pt", 0
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        if os.path.exists(file):
            done, weights = torch.load(file)
            model.load_state_dict(weights)
        workers = {"num_workers": 1, "multiprocessing_context": "fork"}  # not the default from Python 3.14 on
        for batch in torch.utils.data.DataLoader(Shards(), sampler=range(done, 8), **workers):
            model(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            if (done := done + 1) % 3 == 0:
                torch.save((done, model.state_dict()), file)
    """)  # fmt: skip
    outcome = user.check("--checks=sweep", "job.py", "{dir}", kernel=kernel)
    assert (outcome.code, outcome.changed, len(requests)) == (0, [], 8), outcome.output
    assert "a restart from 2 checkpoints" in outcome.output


def test_a_file_that_is_no_data_does_not_fail_a_correct_job(user):
    user.script("""
        import os, sys
        if not os.listdir(sys.argv[1]):
            os.mkdir("experiment")  # so that no earlier run is overwritten
            open("experiment/config.json", "w").close()
    """)
    outcome = user.check("job.py", "{dir}")
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@pytest.mark.slow
def test_a_run_does_not_find_the_settings_of_another(user):
    user.script("""
        import glob, os, pathlib, sys
        if not os.listdir(sys.argv[1]):
            (folder := pathlib.Path(f"runs/{os.getpid()}")).mkdir(parents=True)
            (folder / "arguments.txt").write_text(sys.argv[1])
            (folder / "version.txt").write_text("1")
        print("runs found:", len(glob.glob("runs/*")))
    """)
    outcome = user.check("-v", "job.py", "{dir}")
    assert (outcome.code, set(re.findall(r"runs found: (\d+)", outcome.output))) == (0, {"1"}), outcome.output


def test_sharing_hides_no_bug_of_the_first_launch(user):
    """Only the run that builds the data set uses up random numbers, so its restarts get another order."""
    order = "torch.Generator().manual_seed(epoch + offset)"
    source = (user.folder / "light.py").read_text().replace("torch.Generator().manual_seed(epoch)", order)
    builds = "if not Path('built.pt').exists():\n    torch.save(torch.randn(4), 'built.pt')\n"
    user.write("job.py", source.replace("for step in", f"{builds}offset = int(torch.randint(99, ()))\nfor step in"))
    (results,) = user.check("--checks=sweep", "job.py", "{dir}").cells.values()
    assert results["sweep"]["status"] == "failed"


@pytest.mark.parametrize("kernel", ["overlay", "landlock", slow("none")])
def test_only_new_files_in_known_caches_outlive_a_check(user, kernel):
    user.write("../home/.cache/torch/hub/model.pt", "the user's")
    user.script("""
        import os, pathlib
        cache = pathlib.Path.home() / ".cache"
        for name in ("torch/hub/model.pt", "torch/hub/new.pt", "myproject/rows", "huggingface/trackio/runs.db"):
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            (cache / name).write_text("new")
        (cache / "huggingface/hub").mkdir(exist_ok=True)
        assert os.system(f"echo by native code > {cache}/huggingface/hub/blob") == 0
    """)
    outcome = user.check("--checks=repeat", "job.py", "{dir}", kernel=kernel, user="ordinary")
    assert outcome.code == 0, outcome.output
    files = {str(file.relative_to(user.home)): file.read_text() for file in user.home.rglob("*") if file.is_file()}
    assert files == {
        ".cache/torch/hub/model.pt": "the user's",
        ".cache/torch/hub/new.pt": "new",
        ".cache/huggingface/hub/blob": "by native code\n",
    }


@pytest.mark.parametrize("kernel", ["overlay", slow("landlock")])
def test_a_link_in_the_place_of_a_cache_moves_none_of_the_users_files(user, kernel):
    """As a job does that keeps its downloads on a larger disk."""
    user.write("../disk/hub/model/weights", "the user's")
    user.script(f"""
        import pathlib
        link = pathlib.Path.home() / ".cache/huggingface"
        link.parent.mkdir(exist_ok=True)
        if not link.exists():
            link.symlink_to("{user.top}/disk")
    """)
    outcome = user.check("--checks=sweep", "job.py", "{dir}", kernel=kernel)
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


@pytest.mark.slow
def test_a_link_that_one_cell_shares_leads_no_file_of_the_next_to_the_users(user):
    user.write("../disk/rows", "the user's")
    user.script(f"""
        import os, pathlib
        data = pathlib.Path("data")
        if "RANK" not in os.environ and not data.exists():
            data.symlink_to("{user.top}/disk")
        elif os.environ.get("RANK") == "0" and data.is_symlink():
            data.unlink()
            data.mkdir()
            (data / "shard").write_text("new")
    """)
    outcome = user.check("--checks=repeat", "--ranks=1,2", "job.py", "{dir}")
    assert (outcome.code, outcome.changed) == (0, []), outcome.output


def test_a_shell_cannot_clear_a_cache(user):
    user.write("../home/.cache/huggingface/hub/model/weights", "the user's")
    user.script("import os; assert os.system('cd ~/.cache/huggingface/hub && echo new > model/weights; rm -r *') == 0")
    outcome = user.check("--checks=repeat", "job.py", "{dir}")
    assert (outcome.code, outcome.changed) == (0, []), outcome.output
