"""Count the bytes that a call must move. Each way takes a case, its operands and its results."""

from benchmarks.harness.contenders import fused
from benchmarks.harness.optional import torch

_SECTOR = 32


def _bytes_in_sectors(tensor):
    """Count whole sectors, which is what the memory delivers for a view with gaps."""
    steps = sorted(
        (stride * tensor.itemsize, size)
        for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
        if size > 1
    )
    run, runs = tensor.itemsize, 1
    for stride, size in steps:
        if runs == 1 and stride - run < _SECTOR:  # No whole sector lies in the gaps.
            run += stride * (size - 1)
        else:
            runs *= size
    return runs * -(-run // _SECTOR) * _SECTOR


def each_once(case, operands, results):
    """Read each operand and write each result once. A backward pass reads the operands again."""
    read = sum(_bytes_in_sectors(x) for x in operands if torch.is_tensor(x))
    written = sum(result.nbytes for result in results)
    if case.gradients:
        # The last operand is the result's gradient, which only the backward reads.
        return 2 * read - operands[-1].nbytes + written
    return read + written


def passes(count):
    """Return a floor of so many passes over the first operand."""
    return lambda case, operands, results: count * operands[0].nbytes


def by_explain(case, operands, results):
    """Take `explain`'s least bytes, which leave out the rows of a table that no index picks."""
    kernel = fused(case)
    if not case.gradients:
        return kernel.explain(*operands).least_bytes
    backward = kernel.grad([kernel.args[number] for number in case.gradients])
    return kernel.explain(*operands[:-1]).least_bytes + backward.explain(*operands).least_bytes
