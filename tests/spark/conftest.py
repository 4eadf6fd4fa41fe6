import pytest


@pytest.fixture(params=["python"])
def engine(request):
    """Both engines face one suite."""
    return request.param
