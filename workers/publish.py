"""Makes a trained model a version, and decides whether it should serve."""

import contextlib
from dataclasses import asdict

from app.errors import UnavailableError
from app.events.expected import Expected
from app.events.times import now
from app.housekeeping import drop_unregistered
from app.settings import Settings
from app.sql import jobs, versions
from app.sql.database import LONG, Database
from app.sql.head import lock_head, next_number
from app.sql.leases import Lease, LeaseLostError
from app.sql.standing import count_by_class
from app.storage import Storage
from model.labels.examples import FEWEST_CASES
from model.predictor import Predictor
from model.training.pipeline import Trained


def objections(trained: Trained, serving: Predictor | None, labelled: dict[str, int]) -> list[str]:
    """`labelled` counts the log's labels by class. A class that has hardly any left may be lost."""
    found, new = [], trained.model.predictor
    for head, result in trained.report.get("comparison", {}).items():
        if result and result["clearly_worse"]:
            measure = f"{head} {result['metric'].upper()}"
            found.append(f"its {measure} is {result['new']:.3f} against the serving version's {result['serving']:.3f}")
    if serving and new.no_links and not serving.no_links:
        found.append(f"it learned no links, as {new.no_links}")
    if serving and serving.question and not new.question:
        found.append(f"it has no classifier, as {new.no_classifier}")
    elif serving and serving.question and new.question:
        lost = set(serving.question.classes) - set(new.question.classes)
        if serving.question.text == new.question.text:
            lost = {name for name in lost if labelled.get(name, 0) >= 2 * FEWEST_CASES}
        if lost:
            found.append(f"it lacks the classes {sorted(lost)}")
    return found


def publish(
    settings: Settings, database: Database, job: jobs.Job, lease: Lease, trained: Trained, serving: Predictor | None
) -> None:
    storage, model, pretrained = Storage.of(settings), trained.model, trained.pretrained
    with database.write() as connection:
        name = f"v{next_number(connection, 'last_version')}"
    with database.read(LONG) as connection:
        labelled = count_by_class(connection) if serving and serving.question else {}
    classes = model.predictor.question.classes if model.predictor.question else []
    reasons = objections(trained, serving, labelled) if job.request["activate"] == "auto" else []
    reasons += ["that was not asked for"] * (job.request["activate"] == "never")
    try:
        storage.save_model(name, model.predictor, model.through)
        if pretrained:
            storage.save_model(name, pretrained.predictor, pretrained.through, pretrained=True)
        snapshot = storage.save_snapshot(name, trained.table, job.offset, job.erasures)
        with database.write() as connection:
            erasures = lock_head(connection).erasures
            lease.renew(connection)
            versions.add(
                connection,
                version=name,
                trained_through=model.through,
                offset=job.offset,
                ordered=job.offset,
                expected=asdict(Expected.of(model.predictor.features, classes)),
                config=asdict(model.predictor.config),
                metrics=trained.report,
                pretrained=pretrained is not None,
                snapshot=snapshot.name if erasures == job.erasures else None,
            )
            if not reasons:
                versions.activate(connection, name)
            note = f"{name} is kept but not activated: {'; '.join(reasons)}" if reasons else None
            outcome = {"version": name, "activated": not reasons, "note": note, "metrics": trained.report}
            if not jobs.change(connection, job.id, state="succeeded", finished=now(), progress=None, **outcome):
                raise LeaseLostError("the job was cancelled")
            versions.prune(connection, settings.keep_versions)
    except (LeaseLostError, OSError):
        storage.remove(storage.root / name)
        raise
    with contextlib.suppress(UnavailableError):  # The next trainer to start tidies up as well.
        storage.drop_snapshots(name, (erasures, 0))
        drop_unregistered(database, storage)
