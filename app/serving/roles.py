"""Refuses to answer for a node in a role that the model never learned, as the answer would mean nothing.

`roles` has a value from GraphState.roles for each of the `names`.
"""

from collections.abc import Sequence

from app.errors import InvalidError
from model.description import ModelDescription, TaskSpec
from model.ids import IdSpace
from model.inference import DESTINATION, NEVER_SEEN, SOURCE

NAMES_LISTED = 5


def check_meetings(
    model: ModelDescription, ids: IdSpace, names: Sequence[str], roles: Sequence[int], width: int
) -> None:
    """The names come in rows of `width`, each a source and then its destinations."""
    if not (ids.bipartite if model.two_sided is None else model.two_sided):
        return
    of_sources = roles[::width]
    if DESTINATION not in of_sources and NEVER_SEEN not in roles and roles.count(SOURCE) == of_sources.count(SOURCE):
        return  # This is the usual case, and is told without a loop.
    if wrong := _only_as(DESTINATION, ids, names[::width], of_sources):
        raise InvalidError(
            f"src: {_listed(wrong)} on the destinations' side, which the model never saw act as a source"
        )
    rest = [at for at in range(len(names)) if at % width]
    if wrong := _only_as(SOURCE, ids, [names[at] for at in rest], [roles[at] for at in rest]):
        raise InvalidError(f"dst: {_listed(wrong)} on the sources' side, which the model never saw as a destination")


def check_subjects(task: TaskSpec, ids: IdSpace, names: Sequence[str], roles: Sequence[int]) -> None:
    if not task.learned_destinations and (wrong := _only_as(DESTINATION, ids, names, roles)):
        raise InvalidError(f"node: {_listed(wrong)} never a source, and the classifier learned only from sources")
    if not task.learned_sources:
        having_sent = [SOURCE if role & SOURCE else role for role in roles]
        if wrong := _only_as(SOURCE, ids, names, having_sent):
            raise InvalidError(f"node: {_listed(wrong)} a source, and the classifier learned only from destinations")


def _only_as(wanted: int, ids: IdSpace, names: Sequence[str], roles: Sequence[int]) -> list[str]:
    """The nodes that have had only this role. In a bipartite log, a new node's prefix tells its role."""
    has_its_prefix = ids.names_an_item if wanted == DESTINATION else ids.names_a_user
    pairs = zip(names, roles, strict=True)
    return [name for name, role in pairs if role == wanted or (role == NEVER_SEEN and has_its_prefix(name))]


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - NAMES_LISTED:,} more" if len(distinct) > NAMES_LISTED else ""
    return f"{', '.join(map(repr, distinct[:NAMES_LISTED]))}{more} {'is' if len(distinct) == 1 else 'are'}"


def cold_among(names: Sequence[str], roles: Sequence[int]) -> list[str]:
    """The names that are in no event, each once."""
    if NEVER_SEEN not in roles:
        return []
    return list(dict.fromkeys(name for name, role in zip(names, roles, strict=True) if role == NEVER_SEEN))
