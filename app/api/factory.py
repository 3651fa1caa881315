"""Builds the application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from app.api import admin, classes, events, health, links, lists, nodes, problems
from app.api.direct import Direct
from app.api.guard import Guard
from app.api.parameters import refuse_unknown_parameters
from app.api.prefix import Prefix
from app.service import Service
from app.settings import Settings
from app.telemetry import configure_logs

CONSOLE = Path(__file__).parent.parent / "console"
DESCRIPTION = (
    "Every example runs as given. One that would change something has `dry_run` set to true: "
    "set it to false to do it for real. For the admin calls, press Authorize and give the admin key."
)
CONSOLE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'self'"


def create_app(settings: Settings | None = None) -> FastAPI:
    settings = settings or Settings.load()
    configure_logs()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.service = Service(settings)
        async with app.state.service.running():
            yield

    app = FastAPIOffline(
        title="CPDG",
        version=version("cpdg"),
        redoc_url=None,
        lifespan=lifespan,
        responses=problems.RESPONSES,
        redirect_slashes=False,
        description=DESCRIPTION,
    )
    for subject in (links, lists, classes, events, nodes, health, admin):
        app.include_router(subject.router, dependencies=[Depends(refuse_unknown_parameters)])
    app.mount("/console", StaticFiles(directory=CONSOLE))

    @app.get("/", include_in_schema=False)
    async def console() -> FileResponse:
        return FileResponse(CONSOLE / "index.html", headers={"Content-Security-Policy": CONSOLE_POLICY})

    problems.install(app)
    app.add_middleware(Direct, api=app)
    app.add_middleware(Guard, settings=settings)
    if settings.root_path:
        app.add_middleware(Prefix, prefix=settings.root_path)
    _complete_schema(app)
    return app


def _complete_schema(app: FastAPI) -> None:
    """Tell the schema of the key and of the problems' media type, which FastAPI cannot see.

    Also drop the default of a parameter that has an example. Swagger UI would fill in the default, and so turn a dry
    run into a real one.
    """
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"key": []}, {}]
        for operation in (operation for methods in schema["paths"].values() for operation in methods.values()):
            problems.describe_in(operation["responses"])
            for parameter in operation.get("parameters", []):
                if "examples" in parameter:
                    parameter["schema"].pop("default", None)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
