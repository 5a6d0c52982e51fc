"""The host's own Mooncake connectors, over a stand-in for the library that moves their bytes.

That library's "ascend" transport needs a card. This one copies the same address ranges over
loopback. As on a card, it reads memory as it is, and waits for no stream.
"""

import ctypes
import importlib
import sys
import threading
from multiprocessing.connection import Client, Listener
from types import ModuleType

_CONNECTORS = {
    "MooncakeConnector": "mooncake_connector",
    "MooncakeLayerwiseConnector": "mooncake_layerwise_connector",
}


class TransferEngine:
    def initialize(self, host, handshake, transport, device):
        self._regions, self._listener = [], Listener(("127.0.0.1", 0), authkey=b"tests")
        threading.Thread(target=self._serve, daemon=True).start()
        return 0

    def get_rpc_port(self):
        return self._listener.address[1]

    def register_memory(self, address, size):
        self._regions.append(range(address, address + size))
        return 0

    def batch_transfer_sync_read(self, session, own, theirs, sizes):
        self._write(own, self._ask(session, "_read", theirs, sizes))
        return 0

    def batch_transfer_sync_write(self, session, own, theirs, sizes):
        self._ask(session, "_write", theirs, self._read(own, sizes))
        return 0

    def _ask(self, session, *call):
        with Client(("127.0.0.1", int(session.rpartition(":")[2])), authkey=b"tests") as peer:
            peer.send(call)
            return peer.recv()

    def _serve(self):
        while True:
            with self._listener.accept() as peer:
                method, *arguments = peer.recv()
                peer.send(getattr(self, method)(*arguments))

    def _registered(self, address, size):
        assert any(address in own and address + size - 1 in own for own in self._regions)
        return address

    def _read(self, addresses, sizes):
        pairs = zip(addresses, sizes, strict=True)
        return [ctypes.string_at(self._registered(address, size), size) for address, size in pairs]

    def _write(self, addresses, pieces):
        for address, piece in zip(addresses, pieces, strict=True):
            ctypes.memmove(self._registered(address, len(piece)), piece, len(piece))


def __getattr__(name):
    """vLLM asks for the connector by name, in each process that needs it."""
    if name not in _CONNECTORS:
        raise AttributeError(name)
    sys.modules.setdefault("mooncake", ModuleType("mooncake"))
    sys.modules["mooncake.engine"] = sys.modules[__name__]
    module = f"vllm_ascend.distributed.kv_transfer.kv_p2p.{_CONNECTORS[name]}"
    return getattr(importlib.import_module(module), name)
