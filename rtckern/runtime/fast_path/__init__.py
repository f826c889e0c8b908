"""The fast path: a call like an earlier one, with only what may have changed looked at again."""
