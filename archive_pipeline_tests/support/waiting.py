import time


def wait_until(condition, what=None, *, timeout=60, interval=0.02):
    """Poll until `condition()` gives something true, and return that. Fails the test after `timeout`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s for {what or condition.__qualname__}.")
        time.sleep(interval)
    return result
