"""Settings of the Django application."""

from pathlib import Path
from urllib.parse import urlsplit

import shop

_url = urlsplit(shop.DATABASE_URL)
_database = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": _url.path[1:],
    "USER": _url.username,
    "HOST": _url.hostname,
    "PORT": _url.port,
}
DATABASES = {
    "default": _database | {"OPTIONS": {"pool": {"min_size": 6}}},
    "reports": _database | {"OPTIONS": {"pool": {"min_size": 1}}},
}
SECRET_KEY = "benchmark"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "django_app"
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django_app.request_id_middleware",
    "django.middleware.common.CommonMiddleware",
]
TEMPLATES = [
    {"BACKEND": "django.template.backends.django.DjangoTemplates", "DIRS": [Path(__file__).parent]},
]
