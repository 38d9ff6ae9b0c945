"""The part of Flask that functions here use: the request that is being handled."""

import json
from email.message import Message


class Request:
    """The server handles one request at a time, and fills this in for each."""

    method: str
    path: str
    full_path: str
    args: dict[str, str]
    headers: Message
    data: bytes

    def get_data(self, *, as_text: bool = False) -> bytes | str:
        return self.data.decode() if as_text else self.data

    def get_json(self) -> object:
        return json.loads(self.data)


request = Request()
