"""What keeps an overloaded worker under 1 GiB and its health checks under a second.

Run `benchmarks/load.py` before and after changing any of it.
"""
