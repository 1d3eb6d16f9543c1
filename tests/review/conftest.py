import pytest
from browsing import browser_context, watched_page
from review_samples import Project


@pytest.fixture
def project(tmp_path, tmp_path_factory):
    """Nothing is predicted yet."""
    return Project(tmp_path / "project", tmp_path_factory.getbasetemp() / "review-models")


@pytest.fixture
def predicted(project):
    """With the cases a, b and 007."""
    project.add("a", "b", "007").predict()
    return project


@pytest.fixture(scope="module")
def context():
    with browser_context(offline=False) as made:
        yield made


@pytest.fixture
def page(context):
    with watched_page(context, served=True) as made:
        yield made
