import os
import subprocess
import sys
from pathlib import Path

from benchmarks.processes import Api
from tests.deployments import Deployment

HOOKS = 'import schemathesis; schemathesis.serializer.alias("application/x-ndjson", "text/plain")'


def test_schemathesis_finds_no_server_error(tmp_path, trained_backup):
    deployment = Deployment(tmp_path / "home").restore(trained_backup)
    (hooks := tmp_path / "hooks.py").write_text(HOOKS)
    with Api(deployment.settings.environment(), "--no-trainer") as api:
        command = [Path(sys.executable).with_name("st"), "run", f"{api.wait_for('ready').url}/openapi.json"]
        options = "--checks not_a_server_error --max-examples 20 --seed 1 --phases examples,coverage,fuzzing --no-color"
        done = subprocess.run(
            [*command, *options.split(), "-H", "Authorization: Bearer admin-secret"],
            cwd=tmp_path,
            env=os.environ | {"SCHEMATHESIS_HOOKS": str(hooks)},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-6000:]
