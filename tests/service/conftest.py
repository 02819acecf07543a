import pytest
from rig import Broker, Service, Subscriber


@pytest.fixture
def broker(tmp_path):
    found = Broker(tmp_path)
    yield found
    found.stop()


@pytest.fixture
def subscribe(broker):
    made = []
    yield lambda **options: made.append(Subscriber(broker, **options)) or made[-1]
    for subscriber in made:
        subscriber.close()


@pytest.fixture
def service(tmp_path):
    found = Service(tmp_path)
    yield found
    found.stop()
    assert not found.process or "Traceback" not in found.log
