import pytest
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
