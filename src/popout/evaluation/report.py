"""The HTML report of an evaluation: one file that needs no network and runs no script."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from popout.evaluation.coco import RECALLS, Ranking
from popout.evaluation.detection import Predictions
from popout.evaluation.mistakes import Mistake, find_mistakes, worst
from popout.evaluation.options import REPORT_START
from popout.evaluation.scores import Scores
from popout.evaluation.summary import Evaluation, left_out_heading, score_rows
from popout.io.images import read_image
from popout.io.labels.entry import whole_pixels
from popout.io.terminal import printable
from popout.structures.saving import write_atomically

PICTURES = 15  # Of misses, and as many of false boxes.
PICTURE_SIDE = 320  # In pixels.
CONTEXT, MIN_WINDOW = 2.2, 80  # A picture shows this many times its boxes' extent, and at least this many pixels.
TRUE_COLOUR, PREDICTED_COLOUR = "#19e3ff", "#ff8c1a"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(evaluation: Evaluation, predictions: Predictions, file: Path) -> None:
    """Write the scores, precision-recall curves, the confusion matrix and pictures of the worst mistakes."""
    names, threshold = predictions.names, evaluation.threshold
    mistakes = find_mistakes(predictions.boxes, predictions.truths, names, threshold)
    curves = map(_curves, names, predictions.rankings(), evaluation.classes.values(), strict=True)
    key = (
        f'<span class="key" style="border-color: {TRUE_COLOUR}">Your label</span> '
        f'<span class="key" style="border-color: {PREDICTED_COLOUR}">The model\'s box</span>'
    )
    lists = {left_out_heading(reason, len(images)): images for reason, images in evaluation.left_out.items()}
    lists |= {f"Errors in the data: {len(evaluation.errors)}": evaluation.errors} if evaluation.errors else {}
    body = [
        _element("h1", evaluation.title()),
        *(_element("p", warning, 'class="warning"') for warning in evaluation.warnings),
        _scores(evaluation),
        *(_element("p", remark) for remark in evaluation.remarks()),
        *(
            f"<details>{_element('summary', title)}<ul>{_each('li', items)}</ul></details>"
            for title, items in lists.items()
        ),
        "<h2>Precision and recall</h2>",
        "<p>Lowering the threshold moves along a curve to the right. The solid curve counts a box as right at an IoU "
        f"of 0.5, and the dashed one at 0.75. The dot is the threshold {threshold:g}.</p>",
        f'<div class="grid">{"".join(curves)}</div>',
        "<h2>Confusion matrix</h2>",
        f"<p>Rows are your labels, and columns the model's boxes that score {threshold:g} or more, at IoU 0.5.</p>",
        _confusion(mistakes.confusion, names),
        "<h2>Worst misses</h2>",
        _gallery(mistakes.misses, predictions, f"Those that the model scores lowest come first. {key}"),
        "<h2>Worst false boxes</h2>",
        _gallery(mistakes.false_boxes, predictions, f"The surest come first. Some may be objects with no label. {key}"),
    ]
    page = (
        f'{REPORT_START}<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        f'<meta name="viewport" content="width=device-width">{_element("title", evaluation.title())}'
        f"<style>{Path(__file__).with_suffix('.css').read_text('utf-8')}</style></head><body>"
    )
    write_atomically(file, "\n".join([page, *body, "</body></html>\n"]).encode())


def _element(tag: str, text: object, attributes: str = "") -> str:
    """Return an element that holds plain text. Users' names enter the page only through here."""
    return f"<{f'{tag} {attributes}'.strip()}>{escape(printable(text))}</{tag}>"


def _each(tag: str, texts: Iterable[object]) -> str:
    return "".join(_element(tag, text) for text in texts)


def _scores(evaluation: Evaluation) -> str:
    header, *rows = score_rows(evaluation.classes, evaluation)
    body = "".join(f"<tr>{_element('th', name)}{_each('td', cells)}</tr>" for name, *cells in rows)
    return f'<div class="wide"><table id="scores"><tr>{_each("th", header)}</tr>{body}</table></div>'


def _curves(name: str, ranking: Ranking, scores: Scores) -> str:
    """Draw a class's precision against its recall, in a square whose units are percent."""
    if not scores.objects:
        return ""
    parts = []
    for tick in range(0, 101, 25):
        parts.append(f'<path class="rule" d="M{tick} 0V100M0 {tick}H100"/>')
        parts.append(f'<text x="{tick}" y="108">{tick}</text><text x="-8" y="{102 - tick}">{tick}</text>')
    for kind, precisions in zip(("loose", "tight"), ranking.precision_curves()[[0, 5]], strict=True):
        points = " ".join(f"{100 * r:.0f},{100 - 100 * p:.1f}" for r, p in zip(RECALLS, precisions, strict=True))
        parts.append(f'<polyline class="{kind}" points="{points}"/>')
    if not np.isnan(scores.precision):
        parts.append(f'<circle cx="{scores.recall:.1f}" cy="{100 - scores.precision:.1f}" r="2.4"/>')
    parts.append('<text x="50" y="116">recall</text><text transform="rotate(-90)" x="-50" y="-16">precision</text>')
    caption = f"<figcaption>{_element('b', name)} AP50 {scores.ap50:.1f}</figcaption>"
    return f'<figure>{caption}<svg viewBox="-23 -5 130 125" role="img">{"".join(parts)}</svg></figure>'


def _confusion(counts: np.ndarray, names: Sequence[str]) -> str:
    """Return the matrix as a table. A cell is shaded by its share of the row, or in the last row of the column."""
    totals = np.vstack([np.broadcast_to(counts.sum(1)[:-1, None], counts[:-1].shape), counts.sum(0)])
    rows = [f"<tr><td></td>{_each('th', [*names, 'missed'])}</tr>"]
    for row, name in enumerate([*names, "no object"]):
        cells = [
            f'<td class="{"right" if row == column else "wrong"}" style="--share: {count / total:.2f}">{count}</td>'
            if count
            else "<td></td>"
            for column, (count, total) in enumerate(zip(counts[row], totals[row], strict=True))
        ]
        rows.append(f"<tr>{_element('th', name)}{''.join(cells)}</tr>")
    return f'<div class="wide"><table id="confusion">{"".join(rows)}</table></div>'


def _gallery(mistakes: Sequence[Mistake], predictions: Predictions, explanation: str) -> str:
    if not mistakes:
        return "<p>There are none.</p>"
    figures = []
    for mistake in worst(mistakes, PICTURES):
        image = predictions.selection.entries[mistake.image].image
        caption = _element("b", mistake.label) + " " + _element("span", mistake.caption)
        figures.append(
            f'<figure><img alt="" src="data:image/jpeg;base64,{_picture(image, mistake)}">'
            f"<figcaption>{caption}{_element('small', predictions.name(image))}</figcaption></figure>"
        )
    return f'<p>{len(figures)} of {len(mistakes):,}. {explanation}</p><div class="grid">{"".join(figures)}</div>'


def _picture(path: Path, mistake: Mistake) -> str:
    """Return a JPEG, in base64, of a mistake's boxes in their surroundings."""
    image = read_image(path).rgb
    colours = ((TRUE_COLOUR, mistake.true), (PREDICTED_COLOUR, mistake.predicted))
    boxes = {colour: xyxy.reshape(2, 2) for colour, xyxy in colours if xyxy is not None}
    corners = np.vstack(list(boxes.values()))
    size = np.minimum(max(MIN_WINDOW, CONTEXT * np.ptp(corners, axis=0).max()), image.size)
    start = ((corners.min(0) + corners.max(0) - size) / 2).clip(0, image.size - size).round()
    zoom = PICTURE_SIDE / size.max()
    picture = image.crop(whole_pixels((*start, *(start + size)))).resize(np.ceil(size * zoom).astype(int).tolist())
    for number, (colour, box) in enumerate(boxes.items()):  # The second is thinner, so that it never hides the first.
        ImageDraw.Draw(picture).rectangle(((box - start) * zoom).ravel().tolist(), outline=colour, width=5 - 2 * number)
    picture.info = {}
    picture.save(content := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
