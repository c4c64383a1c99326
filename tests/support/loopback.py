"""A server in a service's place. It says yes to everything, and notes how each message began."""

import socketserver
import threading
from contextlib import contextmanager, suppress

_BODY = b'{"id": "team/results"}'
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (len(_BODY), _BODY)
_DIALOGUE = {b"USER": b"230 ok", b"PASV": b"500 no", b"DATA": b"554 no", b"QUIT": b"221 bye"}


@contextmanager
def serving(speaks_first=False):
    """Mail and FTP servers speak first. Yields the port and the list of lines."""
    heard = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                if speaks_first:
                    self.request.sendall(b"220 ready\r\n")
                while message := self.request.recv(1 << 16):
                    heard.append(message.splitlines()[0].decode(errors="replace"))
                    if not speaks_first:
                        self.request.sendall(_ANSWER)
                        return
                    self.request.sendall(_DIALOGUE.get(message[:4].upper(), b"250 ok") + b"\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1], heard
        finally:
            server.shutdown()
