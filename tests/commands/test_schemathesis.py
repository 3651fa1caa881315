import os
import subprocess
import sys
from pathlib import Path

import pytest

from app.api.factory import create_app
from benchmarks.processes import Api
from tests.deployments import Deployment

HOOKS = 'import schemathesis; schemathesis.serializer.alias("application/x-ndjson", "text/plain")'
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_and_no_answer_that_the_schema_does_not_describe(tmp_path, trained_backup):
    deployment = Deployment(tmp_path / "home").restore(trained_backup)
    (hooks := tmp_path / "hooks.py").write_text(HOOKS)
    with Api(deployment.settings.environment(), "--no-trainer") as api:
        command = [Path(sys.executable).with_name("st"), "run", f"{api.wait_for('ready').url}/openapi.json"]
        options = f"--checks {CHECKS} --max-examples 20 --seed 1 --phases examples,coverage,fuzzing --no-color"
        done = subprocess.run(
            [*command, *options.split(), "-H", "Authorization: Bearer admin-secret"],
            cwd=tmp_path,
            env=os.environ | {"SCHEMATHESIS_HOOKS": str(hooks)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-6000:]


def untyped(schema, path):
    """The places where a schema allows any value, or an object with any values."""
    if isinstance(schema, dict) and (not schema or schema.get("additionalProperties") is True):
        yield path
    for name, part in (
        schema.items() if isinstance(schema, dict) else enumerate(schema) if isinstance(schema, list) else ()
    ):
        if name not in ("examples", "default"):
            yield from untyped(part, f"{path}/{name}")


def test_every_request_and_answer_has_a_type(deploy):
    schema = create_app(deploy().settings).openapi()
    assert list(untyped({part: schema[part] for part in ("paths", "components")}, "")) == [
        "/paths//admin/retrain/post/requestBody/content/application/json/schema/properties/set"
    ]
