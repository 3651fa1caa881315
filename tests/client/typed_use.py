"""mypy checks this file, which shows that each client's calls have the right types for a user's own checker."""

from typing import assert_type

from cpdg_client import AsyncClient, Client, answers


def blocking(cpdg: Client) -> None:
    assert_type(cpdg.recommend("alice", k=5).items, list[answers.Suggestion])
    assert_type(cpdg.retrain().wait(), answers.JobRecord)
    cpdg.score("alice")  # type: ignore[call-arg]


async def awaited(cpdg: AsyncClient) -> None:
    assert_type((await cpdg.classify("alice")).probabilities, dict[str, float])
    assert_type(await (await cpdg.retrain()).wait(), answers.JobRecord)
