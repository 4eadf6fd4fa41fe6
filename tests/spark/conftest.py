import pyspark
import pytest


@pytest.fixture(params=["python"] if pyspark.__version__ < "4" else ["python", "jvm"])
def engine(request):
    """Both engines face one suite."""
    return request.param
