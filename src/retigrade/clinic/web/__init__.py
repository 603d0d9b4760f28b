"""The review page and the HTTP API."""

from retigrade.extras import require_extra

require_extra("web", "fastapi", "uvicorn", "python_multipart")
