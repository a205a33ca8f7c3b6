"""A batcher that lives as long as one piece of work."""

import asyncio

from lookhere_services.serving.batcher import Batcher


def with_batcher(work, **options):
    async def run():
        batcher = Batcher(**options)
        try:
            return await asyncio.wait_for(work(batcher), 60)
        finally:
            await batcher.close()

    return asyncio.run(run())
