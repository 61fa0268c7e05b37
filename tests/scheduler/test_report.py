"""Test the HTML report, as it is written and as a real browser builds it."""

import pytest

from rlsched.scheduler.report.page import write_report
from rlsched.scheduler.report.timeline import JobHistory, Timeline
from tests.support.pages import MARKUP, Page, in_a_browser, written


def finished_job(name, node, start_s, waited_s):
    return JobHistory(
        name,
        floor=0.5,
        state="done",
        node=node,
        started_s=start_s,
        finished_s=start_s + 29,
        predicted_retention=0.7,
        observed_retention=0.4,
        waited_s=waited_s,
    )


@pytest.mark.parametrize("read", [written, in_a_browser])
def test_the_page_is_whole_and_names_stay_text(tmp_path, read):
    jobs = [
        finished_job(MARKUP, node=MARKUP, start_s=4, waited_s={MARKUP: 4}),
        JobHistory("crashed", state="failed", cause=MARKUP, node="b", started_s=0, finished_s=1),
        JobHistory("huge", state="never fits", cause="insufficient memory"),
    ]
    path = tmp_path / "report.html"
    write_report(path, MARKUP, MARKUP, [Timeline("rlsched", jobs), Timeline(MARKUP, jobs)])
    page = Page(read(path))
    assert not {"script", "img", "link", "iframe"} & {*page.tags}
    assert not {"src", "href"} & page.attributes
    assert (page.tags["h2"], page.tags["svg"], page.tags["circle"]) == (4, 5, 2)
    assert {MARKUP, f"4.0 s: {MARKUP}", f"failed: {MARKUP}", "never fits: insufficient memory"} <= {
        *page.texts
    }


def test_a_large_replay_gives_a_small_page_that_says_what_it_leaves_out(tmp_path):
    jobs = [
        finished_job(f"job-{index}", node=f"node-{index % 10}", start_s=index + 1, waited_s={"full": 1})
        for index in range(20_000)
    ]
    path = tmp_path / "report.html"
    write_report(path, "", "", [Timeline("rlsched", jobs)])
    assert path.stat().st_size < 2**20
    assert "2,000 of 20,000 jobs" in path.read_text()
    assert "500 longest of 20,000" in path.read_text()


def test_a_sweep_in_which_nothing_ran_has_a_report(tmp_path):
    path = tmp_path / "report.html"
    write_report(path, "", "", [Timeline("rlsched", [JobHistory("a", state="skipped")])])
    assert "No job waited" in path.read_text()
