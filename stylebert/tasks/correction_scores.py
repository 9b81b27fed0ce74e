"""Scoring corrections against the right texts."""

from collections import Counter
from collections.abc import Iterable

from stylebert.tasks.metrics import precision_recall_f1


def _changes(typed: str, other: str) -> dict[int, str]:
    return {at: new for at, (old, new) in enumerate(zip(typed, other)) if old != new}


def correction_scores(rows: Iterable[tuple[str, str, str]]) -> dict[str, float]:
    """Of (typed, right, corrected) texts. A pair of unequal length counts for sentences alone, as a faulty one.

    A sentence is detected if exactly its wrong places are changed, and corrected if it comes out right. Any other
    change to it counts against precision, except in `pycorrector_f1`, where that is only a miss.
    """
    counts: Counter[str] = Counter()
    for typed, right, corrected in rows:
        wanted, made = _changes(typed, right), _changes(typed, corrected)
        is_faulty, is_changed, is_aligned = (
            typed != right,
            typed != corrected,
            len(typed) == len(right) == len(corrected),
        )
        counts.update(rows=1, faulty=is_faulty, changed=is_changed, spoilt=is_changed and not is_faulty)
        counts.update(corrected=is_faulty and corrected == right, unequal=len(typed) != len(right))
        counts.update(detected=is_faulty and (wanted.keys() == made.keys() if is_aligned else corrected == right))
        if is_aligned:
            counts.update(wanted=len(wanted), made=len(made), found=len(wanted.keys() & made.keys()))
            counts.update(mended=len(wanted.items() & made.items()))
    levels = {
        "": ("corrected", "changed", "faulty"),
        "detection_": ("detected", "changed", "faulty"),
        "character_": ("mended", "made", "wanted"),
        "character_detection_": ("found", "made", "wanted"),
    }
    scores = {
        prefix + name: value
        for prefix, parts in levels.items()
        for name, value in precision_recall_f1(*(counts[part] for part in parts)).items()
    }
    lenient = precision_recall_f1(counts["corrected"], counts["corrected"] + counts["spoilt"], counts["faulty"])
    return {
        "examples": counts["rows"],
        **scores,
        "pycorrector_f1": lenient["f1"],
        "right_sentences_changed": counts["spoilt"] / max(counts["rows"] - counts["faulty"], 1),
        "pairs_of_unequal_length": counts["unequal"],
    }
