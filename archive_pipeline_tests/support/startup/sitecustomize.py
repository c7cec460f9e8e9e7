"""Makes the Python programs that the tests start spend less on garbage collection.

Dagster's processes would otherwise spend much of their time on it, while they import and when they exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
