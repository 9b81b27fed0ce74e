"""Label Studio's JSON exports, as the flat rows that doccano writes."""

from typing import Any

from stylebert.readers.rows import Row

_ANSWERS = ("label", "labels", "choices", "entities", "relations")


def flattened(row: Row) -> Row:
    """A task of the full export becomes its data beside `choices`, `entities` and `relations`. Other rows pass."""
    data, annotations = row.fields.get("data"), row.fields.get("annotations")
    if not (isinstance(data, dict) and isinstance(annotations, list)):
        # The short export leaves out the key of a text that was labelled and has no entities.
        is_bare = "annotation_id" in row.fields and row.fields.keys().isdisjoint(_ANSWERS)
        return row._replace(fields=row.fields | {"entities": []}, cells=row.fields) if is_bare else row
    fields = {key: value for key, value in data.items() if key not in _ANSWERS}
    try:
        done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
        answers = [_answers(a["result"]) for a in [a for a in done if a.get("ground_truth")] or done]
    except (AttributeError, KeyError, TypeError):
        return Row(row.where, {}, "each annotation needs a `result`, as Label Studio writes it", data)
    if any(answer != answers[0] for answer in answers):
        return Row(row.where, {}, "its annotations differ; mark one as the ground truth", data)
    return Row(row.where, fields | (answers[0] if answers else {}), None, data)


def _answers(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Regions are numbered by their place in the text, so that two people's answers can be compared."""
    regions = [result for result in results if {"start", "labels"} <= result.get("value", {}).keys()]
    regions.sort(key=lambda region: (len(start := str(region["value"]["start"])), start))
    numbers = {region.get("id"): str(number) for number, region in enumerate(regions)}
    answers: dict[str, Any] = {"entities": [r["value"] | {"id": str(number)} for number, r in enumerate(regions)]}
    if choices := [choice for result in results for choice in result.get("value", {}).get("choices", ())]:
        answers["choices"] = sorted(choices)
    if links := [result for result in results if result.get("type") == "relation"]:
        ends = [("to_id", "from_id") if link.get("direction") == "left" else ("from_id", "to_id") for link in links]
        answers["relations"] = [
            {"from_id": numbers[link[head]], "to_id": numbers[link[tail]], "type": label}
            for link, (head, tail) in zip(links, ends)
            for label in link.get("labels") or [None]
        ]
    return answers
