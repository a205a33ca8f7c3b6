import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def post(url, body, token=None, **headers):
    """The status and the JSON reply. With no body it is a GET."""
    headers = {"Content-Type": "application/json", **headers}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, headers), timeout=120) as reply:
            return reply.status, json.load(reply)
    except HTTPError as refusal:
        return refusal.code, json.load(refusal)
