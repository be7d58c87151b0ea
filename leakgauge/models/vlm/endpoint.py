"""A model behind an OpenAI-compatible endpoint. Images go there alone, and through no proxy."""

import base64
import io
import json
import os
import re
from dataclasses import dataclass
from typing import Any

import urllib3
from PIL import Image

from leakgauge.errors import InputError, Unreachable, first_line
from leakgauge.models.vlm import MAX_TOKENS

MAX_SIDE = 1024
RETRIES = urllib3.Retry(
    total=6,
    redirect=False,
    allowed_methods=None,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=0.5,
    backoff_jitter=0.5,
    retry_after_max=600,
    raise_on_status=False,
)
REFUSAL = re.compile(
    r"\W*(i['’]?m sorry|i am sorry|sorry\b|i apologi[sz]e|as an ai\b|unfortunately,? i\b"
    r"|i(['’]m| am)? (can(no|['’])t|won['’]t|will not|unable|not able))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Endpoint:
    url: str  # up to and including /v1
    model: str

    def describe(self, image: Image.Image, instruction: str) -> str | None:
        """The greedy answer; an empty text for an empty one, and None for a refusal."""
        shown = image.copy()
        shown.thumbnail((MAX_SIDE, MAX_SIDE))
        shown.info.clear()
        shown.save(file := io.BytesIO(), "png", compress_level=1)
        picture = {"url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}
        content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": instruction}]
        reply = self._post({"messages": [{"role": "user", "content": content}]})
        if reply.status == 400 and re.search(rb"content_(filter|policy)", reply.data):
            return None
        if reply.status != 200:
            fault = Unreachable if reply.status in (RETRIES.status_forcelist or ()) else InputError
            # The server's own words stay out of logs: they can quote the key or the image.
            hint = "Check the server's log, the model's name, and that --endpoint ends in /v1."
            if reply.status in (401, 403):
                hint = "Check OPENAI_API_KEY."
            raise fault(f"{self.url} answered {reply.status} for the model {self.model}. {hint}")
        try:
            choice = json.loads(reply.data)["choices"][0]
            text = (choice["message"].get("content") or "").strip()
        except ValueError, LookupError, TypeError, AttributeError:
            raise InputError(f"{self.url} does not answer as an OpenAI-compatible server does.") from None
        refused = choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter"
        return None if refused or REFUSAL.match(text) else text

    def _post(self, request: dict[str, Any]) -> urllib3.BaseHTTPResponse:
        key = "".join(os.environ.get("OPENAI_API_KEY", "").split())
        try:
            with urllib3.PoolManager() as pool:
                return pool.request(
                    "POST",
                    f"{self.url}/chat/completions",
                    json=request | {"model": self.model, "max_tokens": MAX_TOKENS, "temperature": 0},
                    headers={"Authorization": f"Bearer {key}"} if key else {},
                    timeout=urllib3.Timeout(connect=5, read=300),
                    retries=RETRIES,
                    redirect=False,
                )
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"{self.url} does not answer: {first_line(error.__cause__ or error)}") from None
