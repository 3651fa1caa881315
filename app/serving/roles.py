"""Refuses to answer for a node in a role that the model never learned, as the answer would mean nothing."""

from collections.abc import Sequence

import numpy as np

from app.errors import ConflictError, InvalidError
from app.events.schema import ITEM, USER
from model.events import Array
from model.predictor import Predictor

NAMES_LISTED = 5


NEITHER, DESTINATION, SOURCE, BOTH = range(4)  # What a node has been so far, as two bits.


def sides_of(traces: Array, rows: Array) -> list[int]:
    return ((traces["count_as"][rows] > 0) @ np.array([DESTINATION, SOURCE])).tolist()  # type: ignore[no-any-return]


def _on_side(names: Sequence[str], sides: Sequence[int], wanted: int, bipartite: bool | None) -> list[str]:
    """The nodes that have only this side. In a bipartite log, a new node's prefix tells its side."""
    prefix = ITEM if wanted == DESTINATION else USER
    return [
        name
        for name, side in zip(names, sides, strict=True)
        if side == wanted or (not side and bipartite and name.startswith(prefix))
    ]


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - NAMES_LISTED:,} more" * (len(distinct) > NAMES_LISTED)
    return f"{', '.join(map(repr, distinct[:NAMES_LISTED]))}{more} {'is' if len(distinct) == 1 else 'are'}"


def require_links(predictor: Predictor) -> None:
    if predictor.no_links:
        raise ConflictError(f"the serving model learned no links, as {predictor.no_links}. It answers /classify")


def check_meetings(
    predictor: Predictor, bipartite: bool | None, names: Sequence[str], sides: Sequence[int], width: int
) -> None:
    """The names come in rows of `width`, each a source and then its destinations."""
    if not (bipartite if predictor.two_sided is None else predictor.two_sided):
        return
    sources = sides[::width]
    if DESTINATION not in sources and NEITHER not in sides and sides.count(SOURCE) == sources.count(SOURCE):
        return  # This is the usual case, and is told without a loop.
    if wrong := _on_side(names[::width], sides[::width], DESTINATION, bipartite):
        raise InvalidError(
            f"src: {_listed(wrong)} on the destinations' side, which the model never saw act as a source"
        )
    rest = [at for at in range(len(names)) if at % width]
    if wrong := _on_side([names[at] for at in rest], [sides[at] for at in rest], SOURCE, bipartite):
        raise InvalidError(f"dst: {_listed(wrong)} on the sources' side, which the model never saw as a destination")


def check_subjects(predictor: Predictor, bipartite: bool | None, names: Sequence[str], sides: Sequence[int]) -> None:
    if not (question := predictor.question):
        return
    if not question.learned_destinations and (wrong := _on_side(names, sides, DESTINATION, bipartite)):
        raise InvalidError(f"node: {_listed(wrong)} never a source, and the classifier learned only from sources")
    if not question.learned_sources:
        as_sources = [side & SOURCE or side for side in sides]
        if wrong := _on_side(names, as_sources, SOURCE, bipartite):
            raise InvalidError(f"node: {_listed(wrong)} a source, and the classifier learned only from destinations")
