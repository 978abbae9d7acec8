"""An executor on FastAPI: uvicorn fastapi_app:app --port $PORT, with --workers or without."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

import livelist.aio


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with (
        livelist.aio.Client().attach("billing", int(os.environ["PORT"])).stop_before_signals()
    ):
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/job")
async def job() -> str:
    await asyncio.sleep(0.02)
    return "done"
