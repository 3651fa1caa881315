import pytest

from app.events.files.events import event_chunks
from app.events.files.options import Options
from app.events.files.reader import open_rows


@pytest.fixture
def read(tmp_path):
    def read(content, name="events.csv", bipartite_log=None, **options):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        with open_rows(path, Options(**options)) as rows:
            rows.require_usable()
            read.bipartite, read.summary = rows.is_bipartite(bipartite_log), rows.summary()
            return [event for chunk in event_chunks(rows, 1000) for event in chunk]

    return read
