"""Building blocks of Numba kernels: decorators, cache, SIMD operations, handles and threads.

This is the only package that uses Numba's private APIs.
"""
