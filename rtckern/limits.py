"""The stated limits. Input beyond one of them is refused at once."""

MAX_OPERANDS = 64
MAX_NODES = 10_000
MAX_WORDS = 7 * MAX_NODES  # names, numbers, brackets and lines: counted before the slow parse
MAX_TEXT_LENGTH = 1 << 20
MAX_DIMENSIONS = 32
MAX_PARAMETER_BYTES = 4096  # what every driver accepts
MAX_INTEGER_BITS = 1024

CALL_KEYWORDS = ("out", "out_dtype", "accumulate", "shape", "stream", "device")
RESERVED_NAMES = frozenset((*CALL_KEYWORDS, "arch"))
