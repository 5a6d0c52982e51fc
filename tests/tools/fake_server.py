"""What the tools' client needs of a server, for cases that a real one is too slow or sound to show.

test_guide.py has the real one.
"""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STEPS = [2, 0, 1, 2]  # the drafts that each step of each request accepts


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def _send(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(
                (content if isinstance(content, str) else json.dumps(content)).encode()
            )

    def do_GET(self):
        fake, card = self.server, {"id": "prod", "root": "/models/target", "max_model_len": 999}
        if self.path in fake.hidden:
            return self._send("Not Found", 404)
        accepted = [sum(count > at for count in STEPS) * fake.answered for at in range(2)]
        metrics = [
            f"vllm:generation_tokens_total {(9 + fake.others) * fake.answered}",
            f"vllm:spec_decode_num_drafts_total {len(STEPS) * fake.answered}",
            *(
                f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="{at}"}} {count}'
                for at, count in enumerate(accepted)
            ),
        ]
        pages = {"/v1/models": {"data": [card]}, "/version": {"version": "0.23.0"}}
        return self._send(pages.get(self.path, "\n".join(metrics) + "\n"))

    def do_POST(self):
        fake, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        fake.bodies.append(body)
        if self.path == "/tokenize":
            return self._send({"count": 2, "max_model_len": 999, "tokens": [1, 2]})
        if body.get("stream"):
            fake.streams_left -= 1
            event = (
                {"choices": [{"token_ids": [5]}]} if fake.streams_left >= 0 else {"error": "dead"}
            )
            return self._send(f"data: {json.dumps(event)}\n\n" * body["max_tokens"])
        with fake.lock:
            fake.answered += 1
        own = {"ascend_spec_steps": {"positions": 2, "accepted": STEPS}} if fake.plugin else None
        reply = {"choices": [{"text": "a"}], "usage": {"completion_tokens": 9}}
        return self._send(reply | {"kv_transfer_params": own})


@contextmanager
def fake_server(**changes):
    """`others` is the tokens that other clients get for each answer of ours."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as fake:
        state = {"plugin": True, "others": 0, "hidden": (), "streams_left": 999} | changes
        vars(fake).update(
            state, bodies=[], answered=0, lock=threading.Lock(), request_queue_size=64
        )
        fake.server_bind()
        fake.server_activate()
        fake.url = f"http://127.0.0.1:{fake.server_port}"
        threading.Thread(target=fake.serve_forever, args=(0.01,)).start()
        try:
            yield fake
        finally:
            fake.shutdown()
