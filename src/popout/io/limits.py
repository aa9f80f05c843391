"""The limits on input. The library, the pipeline's data validation and the server all read them here."""

MAX_PIXELS = 250_000_000  # Pixels in one image.
MAX_BYTES_PER_PIXEL = 8  # A deep TIFF's samples may take this much memory for each pixel that is allowed.
BOX_SLACK = 2  # Pixels by which a box may reach outside its image.
MAX_EXEMPLARS = 16  # Exemplars in a concept. It may have as many counter-examples.
MAX_TOP = 1000  # Boxes that `discover` may be asked for.
MAX_CLASSES = 100  # Concepts that compete in one call of `detect`.
MAX_TILES = 25_000  # Tiles in the search of one image, which allows the greatest zoom on 200 megapixels.

# A server shares its memory and its workers among clients, so one request may hold less than a file may.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_PIXELS = 64_000_000  # Pixels in any one image of a request.
MAX_REQUEST_PIXELS_IN_ALL = (1 + 2 * MAX_EXEMPLARS) * 12_600_000  # A phone's photograph in every image field.
