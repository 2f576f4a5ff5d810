"""A slow network on loopback."""

import contextlib
import socket
import threading
import time


@contextlib.contextmanager
def slow_link(port, bytes_a_second):
    """Gives an address that passes one connection on to `port`."""

    def carry(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                sink.sendall(data)
                time.sleep(len(data) / bytes_a_second)
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
            back = threading.Thread(target=carry, args=(far, near), daemon=True)
            back.start()
            carry(near, far)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
