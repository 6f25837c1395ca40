"""The answers and errors of Azure's REST APIs."""

import json
from collections.abc import Mapping

from werkzeug import wrappers


class AzureError(Exception):
    def __init__(self, status: int, code: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(code)
        self.status, self.code, self.headers = status, code, headers

    def response(self) -> wrappers.Response:
        body = {"error": {"code": self.code, "message": "Refused by the lab."}}
        return answer(body, self.status, self.headers)


def answer(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> wrappers.Response:
    return wrappers.Response(json.dumps(body), status, headers, content_type="application/json")
