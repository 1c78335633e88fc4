"""The compiled decoder: one Cython extension, `page`, which includes the `.pxi` files. `decoder.py` drives it."""
