"""Writes tests/service/format_N.tar.xz, when a new stored format is introduced. Run it as a module, with N."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.deployments import HISTORY, PAIRS, Deployment

if __name__ == "__main__":
    with TemporaryDirectory() as home, TemporaryDirectory() as packed:
        deployment = Deployment(Path(home))
        deployment.append(HISTORY[:300])
        deployment.train(width=8, label_inputs=True)
        with deployment.serve() as client:
            client.post("/events", json=HISTORY[300:320])
            client.post("/labels", json={"node": "u3", "label": "big"})
            scores = client.post("/score", json={"pairs": PAIRS}).json()["scores"]
        deployment.command("backup", Path(packed, "backup"))
        Path(packed, "scores.txt").write_text("\n".join(map(str, scores)))
        shutil.make_archive(str(Path(__file__).parent / "service" / f"format_{sys.argv[1]}"), "xztar", packed)
