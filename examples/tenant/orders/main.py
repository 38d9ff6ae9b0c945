from flask import request

from lib.money import euros


def main() -> dict[str, str]:
    return {"id": request.headers["X-Fission-Params-Id"], "total": euros(1250)}
