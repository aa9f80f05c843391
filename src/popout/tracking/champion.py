"""Choosing which version of a registered model is `@champion`. Each version's tags record why."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from popout.errors import ModelError
from popout.evaluation.metrics import Metrics
from popout.io.registry import open_registry
from popout.tracking.history import History
from popout.tracking.run import Run

# The weighted mean of these decides. `detect`, which is what a model is trained for, has three quarters of the weight.
DECIDING_WEIGHTS = {
    **dict.fromkeys(("detect_ap50", "detect_ap75", "detect_f1"), 5),
    **dict.fromkeys(("identify_map", "location_map", "box_ap50", "presence_f1", "corloc"), 1),
}
# Two runs' recorded metrics can be compared only if all these are equal.
COMPARABLE_TAGS = ("protocol_sha256", "code_sha256", "precision")


@dataclass(frozen=True)
class Outcome:
    """The alias that a version was given, and the reason in words."""

    version: int
    alias: str
    reason: str


def mean_metric(metrics: Metrics, names: list[str]) -> float:
    """Return the weighted mean of some of the deciding metrics. One that is missing counts as 0."""
    return round(statistics.fmean([metrics.get(name, 0) for name in names], [DECIDING_WEIGHTS[n] for n in names]), 6)


def compare(challenger: Metrics, champion: Metrics) -> tuple[bool, str]:
    """Return whether the challenger's validation metrics are no worse than the champion's, and a reason in words."""
    names = [name for name in DECIDING_WEIGHTS if name in challenger or name in champion]
    if not names:
        return True, "there are no validation labels to compare models on"
    ours, theirs = mean_metric(challenger, names), mean_metric(champion, names)
    return (
        ours >= theirs,
        f"its weighted mean on the validation images is {ours:.2f}, against the champion's {theirs:.2f}",
    )


def decide(client: Any, run: Run, number: int, measure: Callable[[str], Metrics], warning: str = "") -> Outcome:
    """Make version `number`, which `run` describes, the champion or the challenger.

    `measure` takes a `models:/` URI, and returns that model's metrics on this run's validation data. A `warning`
    is added to the reason.
    """
    entry, champion = client.get_model_version(run.name, number), _aliases(client, run.name).get("champion")
    warning = warning and f". Warning: {warning}"
    if champion == number:
        return Outcome(number, "champion", f"it already was{warning}")
    if champion is None:
        wins, reason = True, "there was no champion"
    elif "rolled_back" in entry.tags:
        wins, reason = False, f"it was rolled back; `popout rollback {run.name} --to {number}` restores it"
    else:
        wins, reason = compare(run.metrics.get("val", {}), _validation_metrics(client, run, champion, measure))
        reason += f" (version {champion})"
    outcome = Outcome(number, "champion" if wins else "challenger", reason + warning)
    for key, value in (("decision", f"{outcome.alias}: {outcome.reason}"), *[("was_champion", "yes")] * wins):
        client.set_model_version_tag(run.name, number, key, value)
        client.set_tag(entry.run_id, key, value)
    _point(client, run.name, outcome.alias, number)
    return outcome


def roll_back(name: str, to: int | None) -> Outcome:
    """Make version `to` the champion. By default that is the latest earlier version that was champion."""
    mlflow = open_registry(name)
    try:
        outcome = _roll_back(client := mlflow.MlflowClient(), name, to)
        History(mlflow.get_tracking_uri()).save_versions(client, name)
    except (mlflow.MlflowException, SQLAlchemyError) as error:  # A full disk is reported as one of these too.
        raise ModelError(f"{name} can't be rolled back: {error}") from error
    return outcome


def _roll_back(client: Any, name: str, to: int | None) -> Outcome:
    champion = _aliases(client, name).get("champion")
    versions = {int(entry.version): entry.tags for entry in client.search_model_versions(f"name = '{name}'")}
    earlier = [
        number
        for number, tags in versions.items()
        if ("was_champion" in tags or tags.get("decision", "").startswith("champion"))
        and "rolled_back" not in tags
        and number < (champion or 0)
    ]
    number = max(earlier, default=None) if to is None else to
    if number is None or number not in versions or number == champion:
        wanted = "earlier champion" if to is None else f"other version {to}"
        raise ModelError(f"{name} has no {wanted}: its champion is {champion}, of the versions {sorted(versions)}")
    if champion:  # The tag keeps the next `register` from promoting it again.
        client.set_model_version_tag(name, champion, "rolled_back", f"to version {number}")
    if "rolled_back" in versions[number]:
        client.delete_model_version_tag(name, number, "rolled_back")
    reason = f"rolled back to from version {champion}"
    client.set_model_version_tag(name, number, "decision", f"champion: {reason}")
    _point(client, name, "champion", number)
    return Outcome(number, "champion", reason)


def _aliases(client: Any, name: str) -> dict[str, int]:
    return {alias: int(number) for alias, number in client.get_registered_model(name).aliases.items()}


def _point(client: Any, name: str, alias: str, number: int) -> None:
    client.set_registered_model_alias(name, alias, number)
    if alias == "champion" and _aliases(client, name).get("challenger") == number:
        client.delete_registered_model_alias(name, "challenger")


def _validation_metrics(client: Any, run: Run, number: int, measure: Callable[[str], Metrics]) -> Metrics:
    entry = client.get_model_version(run.name, number)
    if any(entry.tags.get(name) != run.origin[name] for name in COMPARABLE_TAGS):
        return measure(f"models:/{run.name}/{number}")
    metrics = client.get_run(entry.run_id).data.metrics
    return {name.removeprefix("val/"): value for name, value in metrics.items() if name.startswith("val/")}
