import shutil

import pytest

from tests.serving.viewer import browsers
from tests.serving.viewer.runs import FIRST_RELEASE, make_folders, viewing


@pytest.fixture(scope="session")
def root(model, tmp_path_factory):
    """A folder of trained runs, which no test may change."""
    root = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("etude.training.reporting.curve.draw_curve", lambda *_: None)
        patch.setattr("etude.evaluation.report.Report.plot", lambda *_: None)
        make_folders(root, model)
    return root


@pytest.fixture(scope="module")
def url(root):
    with viewing(root) as url:
        yield url


@pytest.fixture
def old_run(tmp_path):
    """A copy of a run that the first release stored."""
    return shutil.copytree(FIRST_RELEASE / "run", tmp_path / "runs/old")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with getattr(browsers, request.param)() as driver:
        yield browsers.Tab(driver)


@pytest.fixture
def tab(browser):
    """It fails its test if any script failed, any markup ran, or another site was asked."""
    browser.errors.clear()
    browser.resize(1280)
    yield browser
    asked = browser.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert [url for url in asked if not url.startswith(("http://127.0.0.1", "data:"))] == []
    assert browser.errors == [] and browser.run("return window.ran") is None
