"""The server's routes, as a FastAPI application that also describes them at `/openapi.json`."""

from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from popout.serving.access import Access
from popout.serving.front import Front
from popout.serving.replies import COST, GONE, MODEL, STATUSES, Refusal
from popout.serving.schemas import Added, Concepts, Error, Found, Health, Scored, describe_request

PREDICTIONS: dict[str, tuple[str, dict[str, Any]]] = {  # Each endpoint's summary and response.
    "localise": ("Find one concept", {"model": Found}),
    "detect": ("Find several concepts that compete, or a trained model's own classes", {"model": Found}),
    "identify": ("Score one cropped object", {"model": Scored}),
    "proposals": ("Find objects with no exemplars", {"model": Found}),
    "saliency": ("Draw a saliency map", {"content": {"image/png": {}}}),
}
REFUSALS = {status: {"model": Error} for status in sorted(STATUSES.values()) if status != GONE.status}

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def application(front: Front, access: Access) -> ASGIApp:
    """Return the application that passes to `front` the requests which `access` admits."""
    errors = (Refusal, HTTPException, RequestValidationError, ClientDisconnect, Exception)
    api = FastAPI(
        title="popout",
        version=version("popout"),
        docs_url=None,  # FastAPI's pages would load scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors, front.failed),
    )

    def keyed(summary: str, responses: dict[int, Any], admin: bool = False) -> dict[str, Any]:
        """Return the options of a route that needs a key, and gives these `responses` or a refusal."""

        async def check_key(bearer: Bearer) -> None:
            access.check(bearer.credentials.strip() if bearer else "", admin)

        described = {"summary": summary, "status_code": min(responses), "responses": responses | REFUSALS}
        return described | {"dependencies": [Depends(check_key)]}

    for name, (summary, found) in PREDICTIONS.items():
        options = keyed(summary, {200: found})
        api.post(f"/predictions/{name}", name=name, openapi_extra=describe_request(name), **options)(front.predict)
    api.get("/concepts", **keyed("List the concepts", {200: {"model": Concepts}}))(front.list_concepts)
    adding = keyed("Add or replace a concept", {200: {"model": Added}, 201: {"model": Added}}, admin=True)
    api.put("/concepts/{name}", openapi_extra=describe_request("concepts"), **adding)(front.add_concept)
    api.delete("/concepts/{name}", **keyed("Remove a concept", {204: {}}, admin=True))(front.remove_concept)
    api.get("/metrics", **keyed("Read Prometheus metrics", {200: {"content": {"text/plain": {}}}}))(front.metrics)
    health: dict[int | str, Any] = {200: {"model": Health}, 503: {"model": Health}}
    api.get("/ping", summary="Ask whether a worker is ready", responses=health)(front.ping)
    api.head("/ping", include_in_schema=False)(front.ping)
    if not access.origins:
        return api
    exposed = [MODEL, COST, "Retry-After"]
    return CORSMiddleware(api, access.origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
