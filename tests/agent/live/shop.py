"""One application for every server, with no word of the agent in it."""

import asyncio
import time

from fastapi import FastAPI
from flask import Flask

wsgi, asgi = Flask(__name__), FastAPI()


@wsgi.get("/first")
@asgi.get("/first")
def first():
    time.sleep(0.5)
    return "done"


@wsgi.get("/second")
def second():
    time.sleep(0.5)
    return "done"


@asgi.get("/second")
async def second_async():
    await asyncio.sleep(0.5)
    return "done"
