import pytest
from support.receiver import Bank, Client


@pytest.fixture
def bank():
    with Bank() as server:
        yield server


@pytest.fixture
def client(bank):
    return Client(bank.port)
