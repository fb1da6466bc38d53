"""A short run of the load benchmark."""

from benchmarks.gateway_load import KINDS, echo, send


def test_each_of_many_clients_gets_its_own_answers(start):
    with echo() as upstream:
        gateway = start(upstream=upstream)
        assert send(str(gateway.client.base_url), range(len(KINDS))) == {"right": len(KINDS)}
