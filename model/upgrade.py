"""All that is known of earlier model formats."""

from typing import Any

from model.archive import MODEL_FORMAT
from model.errors import check_format
from model.features import value_hash


def upgraded(about: dict[str, Any]) -> dict[str, Any]:
    """A model's description in today's format. The model goes on giving the answers that it gave."""
    check_format("this model", about["format"], MODEL_FORMAT)
    if about["format"] == MODEL_FORMAT:
        return about
    texts = {name: list(map(value_hash, values)) for name, values in about["features"]["texts"].items()}
    unrecorded = {"labels_wait": False, "learned_sources": True, "learned_destinations": True, "newcomer": None}
    return about | {
        "format": 2,
        "features": about["features"] | {"texts": texts, "plain_numbers_only": True},
        "question": about["question"] and about["question"] | unrecorded,
        "no_links": "",
        "two_sided": None,
    }
