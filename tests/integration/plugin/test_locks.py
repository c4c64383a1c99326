import json
import shutil

import pytest
from locks import DAMAGED, FORMAT_1
from sessions import TESTS

SOURCE = """
import torch

@pytest.mark.parametrize("ids", [own_ids, None], ids=["ids", "batches"])
@dataorder.resume_matrix(checks="lock")
def test(check_resume, ids):
    class Made(Loader):
        def order(self):
            order = [(5 * index + self.epoch) % 32 for index in range(32)]
            if self.epoch == 1 and os.environ.get("SWAP"):
                order[24], order[25] = order[25], order[24]
            return order

        def collate(self, ids):
            return {"id": torch.tensor(ids), "text": [str(sample) for sample in ids], "x": (0.5, None)}

    check_resume(Made, ids=ids)
"""


@pytest.fixture
def lock(project):
    return project.write("test_it.py", SOURCE).with_suffix(".dataorder.lock")


def without_versions(path):
    return {name: {**entry, "versions": None} for name, entry in json.loads(path.read_text())["cells"].items()}


def test_xdist_workers_write_one_report_and_one_lock_with_the_fingerprints_of_format_1(project, lock):
    outcome = project.run("-n2", "--dataorder-update-lock")
    assert (outcome.code, len(outcome.cells)) == (0, 4)
    assert without_versions(lock) == without_versions(FORMAT_1)
    assert [path.name for path in project.folder.glob("*lock*")] == [lock.name]


def test_the_locks_of_7bad08a_pass_with_and_without_the_simulated_gpu(project):
    shutil.copytree(TESTS / "corpus/cases/locks", project.folder, dirs_exist_ok=True)
    outcome = project.run()
    assert [results["lock"]["status"] for results in outcome.cells.values()] == ["passed"] * 4, outcome.output


@pytest.mark.slow
def test_a_changed_order_says_from_where_and_which_versions_differ(project, lock):
    lock.write_text(FORMAT_1.read_text().replace('"torch": "', '"torch": "0.'))
    outcome = project.run("-k", "ranks1 and ids", SWAP="1")
    assert "differs is at step 6 of epoch 1" in outcome.failure("test")
    assert "torch 0.2." in outcome.failure("test")


@pytest.mark.slow
def test_only_a_sound_lock_passes_and_no_other_is_overwritten(project):
    text = FORMAT_1.read_text()
    files = {name.replace(" ", "_"): damage(text) for name, damage in DAMAGED.items()}
    files["newer"] = text.replace('"format": 1', '"format": 2')
    files["windows"] = "\ufeff" + text.replace("\n", "\r\n\r\n")
    paths = {
        name: project.write(f"test_{name}.py", SOURCE).with_suffix(".dataorder.lock") for name in (*files, "missing")
    }
    for name, content in files.items():
        paths[name].write_bytes(content.encode())

    def messages(*arguments):
        cells = project.run("-k", "ranks1 and ids", *arguments).report["cells"]
        return {cell["nodeid"][5:].partition(".")[0]: cell["results"]["lock"]["message"] for cell in cells}

    for found, missing in ((messages(), "is missing"), (messages("--dataorder-update-lock"), "wrote")):
        assert found.pop("windows") == ""
        assert missing in found.pop("missing")
        assert "upgrade pytest-dataorder" in found.pop("newer")
        assert len(found) == len(DAMAGED)
        assert all("is damaged" in message for message in found.values())
    assert {name: paths[name].read_bytes().decode() for name in files} == files
