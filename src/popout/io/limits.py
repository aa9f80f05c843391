"""What popout accepts. The library, the pipeline's gate and the server's gate all read their limits here."""

MAX_PIXELS = 250_000_000  # in an image
MAX_BYTES_PER_PIXEL = 8  # A deep TIFF's samples may take this much memory for each pixel that is allowed.
BOX_SLACK = 2  # pixels that a box may reach outside its image
MAX_EXEMPLARS = 16  # in a concept, and as many counter-examples
MAX_TOP = 1000  # boxes from `discover`

# A server shares its memory and its workers among clients, so one request may hold less than a file may.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_PIXELS = 64_000_000  # in any one image
MAX_REQUEST_PIXELS_IN_ALL = (1 + 2 * MAX_EXEMPLARS) * 12_600_000  # every image field, filled with a phone's photograph
