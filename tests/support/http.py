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


def form(*parts):
    """A multipart body and its header, from (name, content). Bytes are sent as a file."""
    body = b""
    for name, content in parts:
        file = '; filename="upload"' if isinstance(content, bytes) else ""
        head = f'--a7Qz\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'
        body += head.encode() + (content if file else content.encode()) + b"\r\n"
    return body + b"--a7Qz--\r\n", {"Content-Type": "multipart/form-data; boundary=a7Qz"}
