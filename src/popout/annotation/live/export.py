"""Exporting what the editor shows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from popout.annotation.exporting import Labelled, Publication, publish
from popout.annotation.image_files import ImageFile
from popout.annotation.live.assistant import Assistant
from popout.annotation.live.crops import box_oddness
from popout.annotation.live.session import Session
from popout.annotation.predict import trace
from popout.annotation.summary import Summary
from popout.errors import InputError, ModelError


@dataclass(frozen=True)
class ExportOptions:
    """What the page's dialog asks."""

    format: str = "coco"
    masks: bool = False
    finished_only: bool = False


def export(
    session: Session, assistant: Assistant | None, options: ExportOptions, say: Callable[[str], None]
) -> Summary:
    """Write the data set. Images that lack suggestions for some class are searched first. `say` gets the progress."""
    if not assistant and (options.masks or not options.finished_only):
        raise ModelError("the model is not loaded, so only finished images can be exported, and without masks")
    session.out.publisher().check()
    chosen, count = dict[ImageFile, bool](), len(session.library.images)  # For the page, and whether for the data set.
    for index in range(count):
        say(f"Preparing image {index + 1} of {count}")
        with session.reading(index):
            image = session.identify(index)
            finished, found = session.edits.is_finished(image.key), session.suggestions.get(image.key)
            if assistant and not finished and not options.finished_only:
                if assistant.plan.search.classes.keys() - (found.search.classes if found else {}).keys():
                    assistant.search(index, patient=True)
            elif not (finished or found or session.edits.changed_at(image.key)):
                continue
            session.library.thumbnail(image)
            chosen[image] = finished or not options.finished_only
    if not any(chosen.values()):
        raise InputError("no image is finished yet" if options.finished_only else "none of the images can be read")

    with session.lock:  # The user goes on editing, so everything is taken at one moment.
        edits, naming = session.edits.copy(), session.naming
        labels, suggestions = {image: session.labels(image) for image in chosen}, dict(session.suggestions)
    for number, image in enumerate(chosen, 1) if assistant and options.masks else ():
        say(f"Outlining the objects on image {number} of {len(chosen)}")
        if assistant and chosen[image] and labels[image]:
            with assistant.lock:
                boxes = [label.xyxy for label in labels[image]]
                outlines = trace(assistant.model, session.library.read(image), boxes).outlines
            labels[image] = [replace(label, outline=outlines[label.xyxy]) for label in labels[image]]
    say("Writing the files")
    oddness = box_oddness(session)

    def label(image: ImageFile) -> Labelled:
        found = suggestions.get(image.key)
        suggested = found.predictions().renamed(naming.name_of).as_labels() if found else []
        return Labelled(session.library.size(image), labels[image], suggested, oddness.get(image.key, {}))

    concepts = {}
    if assistant:
        with assistant.lock:
            plan = assistant.plan
            concepts = (assistant.model.class_concepts if plan.own_classes else {}) | assistant.concepts(plan)
    out, summary = session.out, Summary(session.out.path)
    appearances = {image.key: out.thumbnails.appearance(image.key) or "" for image in chosen}
    whole = sum(chosen.values()) == count - len(session.unreadable)
    publication = Publication(list(chosen), label, appearances, edits, naming, concepts, whole)
    with session.saving_state:
        before = out.state.formats, out.state.masks
        out.state.formats, out.state.masks = sorted({*out.state.formats, options.format}), options.masks
        try:
            publish(out, replace(publication, finished_only=options.finished_only), summary)
        except InputError:  # Files of the user's are in the way of this format.
            out.state.formats, out.state.masks = before
            raise
        out.save()
    session.save()
    if left_out := count - len(chosen) if not options.finished_only else 0:
        summary.notes.append(f"{left_out} images can't be read, and were left out")
    return summary
