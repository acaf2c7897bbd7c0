"""A loopback relay to Postgres that can lose the reply to a commit."""

import asyncio
import contextlib
import threading
from urllib.parse import parse_qs, urlsplit


class Relay:
    """A context manager. `url` reaches the same database as `database_url`, a Unix socket's."""

    def __init__(self, database_url):
        self._target = urlsplit(database_url)
        self.lost = 0
        self._trap = None

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(ready)))
        self._thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def lose_reply(self, event_type, *, silently=False):
        """To the next commit of such an event. The connection then closes, or only goes quiet."""
        self._trap = event_type.encode(), silently

    async def _serve(self, ready):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        async with await asyncio.start_server(self._relay, "127.0.0.1", 0) as server:
            port, target = server.sockets[0].getsockname()[1], self._target
            self.url = f"postgresql://{target.username}@127.0.0.1:{port}{target.path}"
            ready.set()
            await self._stopping.wait()

    async def _relay(self, from_client, to_client):
        [folder] = parse_qs(self._target.query)["host"]
        from_server, to_server = await asyncio.open_unix_connection(f"{folder}/.s.PGSQL.5432")
        trap = None

        async def requests():
            nonlocal trap
            with contextlib.suppress(ConnectionError):
                while data := await from_client.read(1 << 16):
                    # A statement that names the type has it in quotes; an event has not.
                    if self._trap and self._trap[0] in data and b"SELECT" not in data:
                        trap, self._trap = self._trap, None
                    to_server.write(data)
            if not trap:
                to_server.close()

        forwarding = asyncio.create_task(requests())
        with contextlib.suppress(ConnectionError, asyncio.CancelledError):
            while (data := await from_server.read(1 << 16)) and not trap:
                to_client.write(data)
            if trap:
                self.lost += 1
                if trap[1]:
                    await from_server.read()
        forwarding.cancel()
        to_client.close()
        to_server.close()
