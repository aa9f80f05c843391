"""What one request may hold."""

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_PIXELS = 64_000_000  # in any one image
