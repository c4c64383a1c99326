"""The fix for each symptom that names its own cause. For the others, a guess could contradict what the run shows."""

from ..model.results import Symptom

FIXES: dict[Symptom, str] = {
    "hash-seed": "sort the set, or use a stable hash such as zlib.crc32",
    "save-disturbs": "make saving read-only: no draws, no reseeding and no new iterator",
    "uneven": "pad or drop the tail to a multiple of the number of ranks",
}
