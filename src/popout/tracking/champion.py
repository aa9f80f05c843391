"""Which version of a registered model is `@champion`, and why. Each version's tags keep the reasons."""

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

DECIDING = ("identify_map", "location_map", "box_ap50", "presence_f1", "corloc")  # their mean picks the champion
COMPARABLE = ("protocol_sha256", "code_sha256", "precision")  # recorded figures compare only if all these are equal


@dataclass(frozen=True)
class Outcome:
    version: int
    alias: str
    reason: str


def merit(figures: Metrics, names: list[str]) -> float:
    return round(statistics.fmean(figures.get(name, 0) for name in names), 6)


def contest(challenger: Metrics, champion: Metrics) -> tuple[bool, str]:
    """Whether the challenger is no worse in validation, and why. A figure that a model lacks counts as 0."""
    names = [name for name in DECIDING if name in challenger or name in champion]
    if not names:
        return True, "there are no validation labels to compare models on"
    ours, theirs = merit(challenger, names), merit(champion, names)
    return ours >= theirs, f"its mean of {', '.join(names)} is {ours:.2f}, against the champion's {theirs:.2f}"


def decide(client: Any, trial: Run, number: int, measure: Callable[[str], Metrics]) -> Outcome:
    """`measure` gives a registered model's figures on this trial's validation data."""
    entry, champion = client.get_model_version(trial.name, number), _aliases(client, trial.name).get("champion")
    if champion == number:
        return Outcome(number, "champion", "it already was")
    if champion is None:
        wins, reason = True, "it has no rival"
    elif "rolled_back" in entry.tags:
        wins, reason = False, f"it was rolled back; `popout rollback {trial.name} --to {number}` restores it"
    else:
        wins, reason = contest(trial.figures.get("val", {}), _figures(client, trial, champion, measure))
        reason += f" (version {champion})"
    outcome = Outcome(number, "champion" if wins else "challenger", reason)
    for key, value in (("decision", f"{outcome.alias}: {reason}"), *[("was_champion", "yes")] * wins):
        client.set_model_version_tag(trial.name, number, key, value)
        client.set_tag(entry.run_id, key, value)
    _point(client, trial.name, outcome.alias, number)
    return outcome


def roll_back(name: str, to: int | None) -> Outcome:
    """Make version `to` the champion; by default, the last one before the present champion that was."""
    mlflow = open_registry(name)
    try:
        outcome = _roll_back(client := mlflow.MlflowClient(), name, to)
        History(mlflow.get_tracking_uri()).note(client, name)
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
    if champion:  # so that the next `register` doesn't promote it again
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


def _figures(client: Any, trial: Run, number: int, measure: Callable[[str], Metrics]) -> Metrics:
    entry = client.get_model_version(trial.name, number)
    if any(entry.tags.get(name) != trial.origin[name] for name in COMPARABLE):
        return measure(f"models:/{trial.name}/{number}")
    metrics = client.get_run(entry.run_id).data.metrics
    return {name.removeprefix("val/"): value for name, value in metrics.items() if name.startswith("val/")}
