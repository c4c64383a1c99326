"""A first try is wrong in some way. None of these is green, and each says what to change."""

import pytest
from marks import slow
from sessions import TESTS

import pytest_dataorder as dataorder


@pytest.mark.parametrize(
    ("switches", "resume", "said"),
    [
        ("--save-every 100", "--load {latest:step-*}", ["no checkpoint was written", "save more often"]),
        (
            "--save-every 24",
            "--load {latest:step-*}",
            ["before the last of the script's 24 batches", "save more often"],
        ),
        ("in-place", "--load {latest:step-*}", ["{latest:step-*} never matches: {dir} holds last"]),
        ("", "", ["the weights of a fresh start", "/weights0.pt", "resume="]),
        ("", "--lod {dir}", ["after resuming", "unrecognized arguments: --lod", "rejected its arguments"]),
        ("--size -1", "", ["RuntimeError", "loops.py"]),
        ("--epochs 0", "", ["nothing trained"]),
        ("--epochs {steps}", "", ["set steps="]),
    ],
)
def test_what_to_change(loop, switches, resume, said):
    result = loop(switches, resume, checks="sweep")["sweep"]
    assert not result.ok
    assert [part for part in said if part not in result.message] == []


def test_a_mistyped_argument_is_one_failure_and_says_whose(loop):
    results = loop("--bogus")
    assert [name for name, result in results.items() if result.status != "skipped"] == ["twice"]
    for part in ("exited with code 2", "unrecognized arguments: --bogus", "the bug is in the script"):
        assert part in results["twice"].message


@pytest.mark.parametrize(
    ("line", "options", "status", "said"),
    [
        ("torch.ones(1, device='cuda').record_stream(torch.cuda.Stream())", {"gpu": False}, "failed", "needs a GPU"),
        (
            "assert torch.nn.Module.__call__ is torch.nn.Module._wrapped_call_impl",
            {},
            "inconclusive",
            "the bug is ours",
        ),
        slow("assert not torch.cuda.is_available()", {"gpu": True}, "inconclusive", "If it trains on a real one"),
        slow(
            "assert torch.nn.Module.__call__ is torch.nn.Module._wrapped_call_impl",
            {"gpu": True},
            "inconclusive",
            "the script trains without our hooks",
        ),
        ("[][0]", {}, "failed", "the bug is in the script"),
        # The sandbox may be why a program fails, or why native code gives up.
        ("import os; assert os.system('false') == 0", {}, "failed", "in our sandbox too"),
        slow("import os; os.abort()", {}, "failed", "in our sandbox too"),
    ],
)
def test_whose_fault_a_crash_is(results, tmp_path, line, options, status, said):
    (tmp_path / "picky.py").write_text(f"import torch\n{line}\n{(TESTS / 'support/programs/light.py').read_text()}")
    result = results(dataorder.Script([tmp_path / "picky.py", "{dir}"]), checks="sweep", **options)["sweep"]
    assert (result.status, said in result.message) == (status, True), result.message


@pytest.mark.parametrize(("resume", "symptom"), [slow("", "not-resumed"), ("--load {latest:step-*}", None)])
def test_saving_outside_leaves_the_users_files_alone(script, tmp_path, resume, symptom):
    (tmp_path / "step-3").mkdir()
    (tmp_path / "step-3/weights0.pt").write_text("precious")
    result = script(f"loops.py --out {tmp_path}", resume, cwd="{dir}", checks="sweep")["sweep"]
    assert (result.ok, result.symptom) == (not symptom, symptom), result.message
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["precious"]


def test_a_script_that_needs_torchrun(script):
    said = script("for_gpus.py {dir} 0", checks="sweep")["sweep"].message
    assert ("put torchrun in front" in said, "needs a GPU" in said) == (True, False)


@pytest.mark.parametrize(
    ("command", "keywords", "said"),
    [
        ("", {}, "names no script"),
        ("train.py {dir}", {"restart": "train.py --from real"}, "restart= has no {dir}"),
        ("train.py {dir}", {"resume": "--resume", "restart": "train.py {dir} --resume"}, "give either"),
        ("docker run image train.py {dir}", {}, "would start work elsewhere"),
        ("train.py '{dir}", {}, "cannot be split into words"),
        ("train.py {dir} {latest:*}", {}, "belongs in resume"),
        ("train.py {dir}", {"resume": "{latest:}"}, "needs a pattern"),
        (["train.py", None], {}, "a string or a list of words"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, keywords, said):
    with pytest.raises(dataorder.UsageError) as refusal:
        dataorder.Script(command, **keywords)
    assert said in str(refusal.value)


@pytest.mark.parametrize("ranks", [1, 2])
def test_what_a_script_finds(results, tmp_path, ranks):
    (tmp_path / "verdicts.py").write_text("is_its_own = True")  # the tests have a module of that name
    (tmp_path / "looks.py").write_text(
        "import os, sys, torch.distributed as dist\n"
        "names = 'RANK', 'WORLD_SIZE', 'TORCHELASTIC_RUN_ID', 'WANDB_MODE'\n"
        "import verdicts\n"
        "found = verdicts.is_its_own, __name__, dist.is_initialized(), *map(os.environ.get, names)\n"
        "print(*found, *sys.argv[2:], sep='|')\n"
    )
    words = [tmp_path / "looks.py", "{dir}", "{ranks}", "{other}", "${seed}", "two words;"]
    said = results(lambda job: dataorder.Script(words), ranks=ranks, checks="sweep")["sweep"].message
    variables = "None|None|None" if ranks == 1 else "0|2|none"
    assert f"True|__main__|False|{variables}|disabled|{ranks}|{{other}}|${{seed}}|two words;" in said
