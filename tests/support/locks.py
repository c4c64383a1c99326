from sessions import TESTS

FORMAT_1 = TESTS / "integration/plugin/format-1.dataorder.lock"
DAMAGED = {
    "empty": lambda text: "",
    "cut short": lambda text: text[: len(text) // 2],
    "merge conflict": lambda text: "<<<<<<< HEAD\n" + text,
    "a line less": lambda text: text.replace('"batches": 8', '"batches": 9'),
    "other json": lambda text: "[]",
}
