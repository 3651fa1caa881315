"""Makes a trained model a version, and decides whether it should serve."""

import contextlib

from app.errors import UnavailableError
from app.events.times import now
from app.housekeeping import drop_unregistered
from app.publishing import Draft
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.database import LONG, Database
from app.sql.head import lock_head
from app.sql.leases import Lease, LeaseLostError
from app.sql.standing import count_by_task
from app.storage import Storage
from model.description import ModelDescription
from model.files import dump_model
from model.training.trained import TrainedModel
from workers.gate import lost_abilities, undone_work, worse_figures


def _objections(
    database: Database, job: jobs.Job, trained: TrainedModel, serving: ModelDescription | None
) -> list[str]:
    if job.request["activate"] == "never":
        return ["that was not asked for"]
    if job.request["activate"] == "always" or not serving or trained.predictor.config.pretrain.base_only:
        return []
    if serving.config.pretrain.base_only and trained.predictor.description.tasks:
        return []  # The base model has no classifier, which outweighs any difference in links.
    with database.read(LONG) as connection:
        labels = count_by_task(connection) if serving.tasks else {}
    lost = lost_abilities(trained.predictor.description, serving, labels, job.request.get("removed", ()))
    return [*worse_figures(trained.report["comparison"]), *lost]


def publish(
    settings: Settings,
    database: Database,
    job: jobs.Job,
    lease: Lease,
    trained: TrainedModel,
    serving: ModelDescription | None,
    base: str | None,
) -> None:
    """`serving` is the model that served as the job began, and `base` any version whose memory the job kept."""
    storage, model = Storage.of(settings), trained.predictor.description
    draft = Draft.named(database, trained.state, job.offset, job.erasures)
    name, objections = draft.name, _objections(database, job, trained, serving)
    try:
        if trained.pretrained:
            storage.write(storage.model_file(name, pretrained=True), dump_model(trained.pretrained))
        snapshot = draft.write_files(storage)
        with database.write() as connection:
            head = lock_head(connection)
            lease.renew(connection)
            draft.register(connection, snapshot, trained.report, pretrained=trained.pretrained is not None)
            if job.request["activate"] == "auto":
                objections += undone_work(connection, job, model, base)
            if not objections:
                versions.activate(connection, name)
            note = f"{name} is kept but not activated: {'; '.join(objections)}" if objections else None
            outcome = {"version": name, "activated": not objections, "note": note, "metrics": trained.report}
            if not jobs.change(connection, job.id, state="succeeded", finished=now(), progress=None, **outcome):
                raise LeaseLostError("the job was cancelled")
            versions.prune(connection, settings.keep_versions)
    except LeaseLostError, OSError:
        storage.remove(storage.root / name)
        raise
    with contextlib.suppress(UnavailableError):  # The next trainer to start tidies up as well.
        storage.drop_snapshots(name, (head.erasures, 0))
        drop_unregistered(database, storage)
