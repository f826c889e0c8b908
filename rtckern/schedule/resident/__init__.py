"""The loop for row programs: a group of threads keeps a row on the chip from its load to its store.

A *row* is all that one result of a reduction comes from, along whichever axes. A block may take
several *rounds* of rows: if they are short, or if it sums their columns.
"""
