"""A hook for schemathesis. It can't invent an image file, so without this no request would get as far as a worker."""

import base64

import schemathesis

IMAGE = "P2 16 16 255 " + " ".join(map(str, range(256))) + " "  # A PGM is text, so it also counts as a valid string.


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.media_type == "application/octet-stream":
        case.body = IMAGE.encode()
    elif isinstance(case.body, dict):
        image = base64.b64encode(IMAGE.encode()).decode() if case.media_type == "application/json" else IMAGE
        for name, value in case.body.items():
            if name.startswith(("image", "exemplar", "unlike")) and isinstance(value, str | bytes):
                case.body[name] = image
