"""Names of NumPy's and torch's that differ from the op table's, or mean something else in it."""

# NumPy's functions and methods whose names mean something else in the op table.
NUMPY_SPELLINGS = {
    "max": "amax",
    "min": "amin",
    "around": "round",
    "flatten": "ravel",
    "view": "reinterpret",
}


# NumPy's functions that have an op's name, but make a matrix from a size.
NAMESAKES = ("eye", "identity")


# Outside NumPy's main module, only these mean what the op of their name does.
_OF_LINALG = """cholesky cross det eigh eigvalsh inv matmul norm pinv qr slogdet solve svd svdvals
    tensordot vecdot""".split()
_OF_FFT = """fft fft2 fftfreq fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2
    irfftn rfft rfft2 rfftfreq rfftn""".split()
SUBMODULE_FUNCTIONS = (
    *(f"linalg.{name}" for name in _OF_LINALG),
    *(f"fft.{name}" for name in _OF_FFT),
    "lib.stride_tricks.sliding_window_view",
)

# Methods that take a tuple's entries one by one, too.
VARIADIC_METHODS = ("reshape", "transpose")


# Methods that rtckern lacks, and the dtype that each converts to.
TORCH_CASTS = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "byte": "uint8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}
