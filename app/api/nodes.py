"""Nodes' attributes, in and out."""

from typing import TypedDict

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from app.api import examples
from app.api.bodies import NDJSON, OneOrMany, media_type
from app.api.events import PARTLY_STORED, status_of
from app.api.parameters import DryRun, QueryDestination, TheService
from app.events.schema import PostedNode
from app.serving.ingest import IngestOptions, IngestResult
from app.sql import catalogue, nodes
from app.sql.head import read_head
from app.sql.spelling import read_value
from model.attributes import Attributes
from model.ids import node_keys

router = APIRouter(tags=["nodes"])

NODES: OneOrMany[PostedNode] = OneOrMany(PostedNode, examples.NODES, stream=examples.NODE_STREAM)


class Node(TypedDict):
    node: str
    attributes: Attributes
    hidden: bool
    known: bool  # whether the log has any event, label or attribute of it


@router.post("/nodes", responses=PARTLY_STORED, openapi_extra=NODES.openapi())
async def post_nodes(
    service: TheService, request: Request, response: Response, dry_run: DryRun = False
) -> IngestResult:
    """Merge attributes into nodes, where null removes one. A hidden node is never offered. A node needs no event."""
    options = IngestOptions(allow_gap=False, dry_run=dry_run)
    if media_type(request) == NDJSON:
        stored = await service.ingest.stream(request.stream(), options, of_nodes=True)
    else:
        stored = await service.ingest.nodes(await NODES.read(request), options)
    response.status_code = status_of(stored, dry_run)
    return stored


@router.get("/nodes")
async def get_node(service: TheService, node: QueryDestination) -> Node:
    """A node's attributes as they stand. A bare id is a user's, unless only an item has it."""

    def read(connection: Connection) -> Node:
        ids = read_head(connection).ids
        name = read_value(connection, ids, "node", node)
        keys = node_keys([ids.source(name), ids.destination(name)]).tolist()
        names, entries = nodes.names(connection, keys), catalogue.entries(connection, keys)
        for key in filter(names.__contains__, keys):
            entry = entries.get(key) or catalogue.Entry(key)
            return Node(node=names[key], attributes=entry.attributes or {}, hidden=entry.hidden, known=True)
        return Node(node=ids.source(name), attributes={}, hidden=False, known=False)

    return await service.database.read(read)
