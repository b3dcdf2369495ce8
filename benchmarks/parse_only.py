"""A FastAPI route that parses a request to /explain and does nothing else."""

from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel

app = FastAPI()


class Body(BaseModel):
    model: str
    instances: list[dict[str, Any]]


@app.post("/explain")
async def explain(body: Body):
    return Response(b"{}", media_type="application/json")
