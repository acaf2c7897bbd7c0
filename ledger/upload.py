"""Stores bulky content ahead of its event, a slice at a time, so that commits fit in between.

Until the event lists them, the chunks are unused and a prune may take them. Its append notices
that, as it does for any chunk that it relies on.
"""

import asyncio

from ledger.batch import Entry
from ledger.content import KnownChunks, Packer
from ledger.database import Connection

CHUNKS_PER_SLICE = 64


class Upload:
    def __init__(self, entry: Entry, known: KnownChunks) -> None:
        self.entry = entry
        self._packer = Packer(known)
        self.packing = asyncio.create_task(
            asyncio.to_thread(self._packer.pack, entry.content or b"")
        )
        self._stored = 0

    async def advance(self, connection: Connection) -> bool:
        """Call it once `packing` is done. True when the entry may be appended."""
        new = self._packer.new
        if digests := list(new)[self._stored :][:CHUNKS_PER_SLICE]:
            bodies = [new[digest] for digest in digests]
            await connection.execute("SELECT store_chunks($1, $2, '{}')", digests, bodies)
            self._stored += len(digests)
        if self._stored < len(new):
            return False
        self.entry.packed = self.packing.result()
        return True
