import pytest

from archive_pipeline.journal.waiting import Wait
from archive_pipeline.session.observer import LoggingObserver, SummedProgress


class Work:
    """Reports each second by a clock of its own, through a part of a whole, as a pass does."""

    def __init__(self):
        self.now, self.percent, self.lines = 0, 0, []
        self.observer = SummedProgress(LoggingObserver(self.lines.append, lambda: self.now)).part((0, 1))
        self.observer.progress(0, "records")

    def spend(self, seconds, percent_a_second=0, wait=None):
        """Returns the lines of these seconds."""
        self.lines.clear()
        for _ in range(seconds):
            if wait:
                self.observer.waiting(wait, "the reason.")
            self.now += 1
            self.percent += percent_a_second
            self.observer.progress(self.percent / 100, "records")
        return self.lines


def test_each_line_of_a_wait_says_why_and_the_eta_leaves_the_wait_out():
    work = Work()
    assert work.spend(20, 1)[-1] == "11% done, ETA 0:01:29: records"
    assert work.spend(600, wait=Wait.PAUSE) == ["20% done, ETA 0:01:20: records. Waiting: the reason."] * 10
    work.observer.waiting(Wait.PAUSE, None)
    assert work.spend(1, 1) == ["21% done, ETA 0:01:19: records"]


def test_a_wait_that_is_not_reported_again_is_over():
    work = Work()
    work.spend(10, 1)
    work.spend(2, wait=Wait.OUTAGE)
    assert "Waiting" not in work.spend(10)[-1]


@pytest.mark.parametrize(("wait", "percent_a_second"), [(Wait.RATE, 0), (Wait.REPLICAS, 1)])
def test_the_eta_includes_the_rate_and_a_wait_during_which_other_nodes_work(wait, percent_a_second):
    waiting, working = Work(), Work()
    for work, cause in ((waiting, wait), (working, None)):
        work.spend(10, 1)
        work.spend(30, percent_a_second, cause)
    assert waiting.spend(20, 1)[-1].split()[3] == working.spend(20, 1)[-1].split()[3]
