"""Django's settings, read from the environment. docs/reference/configuration.md describes each variable.

There is one set for every way of running. `up` differs from production only in filling in the variables itself.
"""

import hmac
from typing import Any
from urllib.parse import urlsplit

from acrfence_site.config import analyzer, database, installed, logs, signin
from acrfence_site.config import environment as env
from acrfence_site.config.errors import SetupError
from fence.api import conf as api_conf
from fence.core import limits

_required = {
    "DATABASE_URL": env.secret("DATABASE_URL"),
    "ACRFENCE_MASTER_KEY": env.secret("ACRFENCE_MASTER_KEY"),
    "ACRFENCE_PUBLIC_URL": env.text("ACRFENCE_PUBLIC_URL"),
}
if _missing := [name for name, value in _required.items() if not value]:
    raise SetupError(
        f"Set {' and '.join(_missing)}: there are no defaults in production. "
        "To run on one machine with no set-up, use `acrfence-server up`."
    )

# The fence

ACRFENCE_MASTER_KEYS = env.master_keys(_required["ACRFENCE_MASTER_KEY"], "ACRFENCE_MASTER_KEY")
ACRFENCE_PUBLIC_URL = env.origin("ACRFENCE_PUBLIC_URL", "")
ACRFENCE_LEASE_SECONDS = env.integer("ACRFENCE_LEASE_SECONDS", 30)
ACRFENCE_REVIEW_SECONDS = env.integer("ACRFENCE_REVIEW_SECONDS", 86_400)
ACRFENCE_APPROVAL_SECONDS = env.integer("ACRFENCE_APPROVAL_SECONDS", 3_600)
ACRFENCE_DENIAL_SECONDS = env.integer("ACRFENCE_DENIAL_SECONDS", 86_400)
ACRFENCE_METRICS_TOKEN = env.secret("ACRFENCE_METRICS_TOKEN")
ACRFENCE_RATE_PER_SECOND = env.integer("ACRFENCE_RATE_PER_SECOND", 1_000)
ACRFENCE_TENANT_RATE_PER_SECOND = env.integer("ACRFENCE_TENANT_RATE_PER_SECOND", 4_000)
ACRFENCE_RATE_BURST = env.integer("ACRFENCE_RATE_BURST", 5_000)

# The analyzer, and other requests to addresses that tenants choose

ACRFENCE_ANALYZER_URL, ACRFENCE_ANALYZER_MODEL, ACRFENCE_ANALYZER_KEY = analyzer.default_model()
ACRFENCE_ANALYZER_DAILY_BUDGET = env.integer("ACRFENCE_ANALYZER_DAILY_BUDGET", 1_000, least=0)
ACRFENCE_ANALYZER_TIMEOUT_SECONDS = env.integer("ACRFENCE_ANALYZER_TIMEOUT_SECONDS", 25, most=3_600)
ACRFENCE_ANALYSIS_SECONDS = env.integer("ACRFENCE_ANALYSIS_SECONDS", 90, most=3_600)
ACRFENCE_OUTBOUND_ALLOW = analyzer.outbound_allow()
ACRFENCE_SLACK_URL = env.origin("ACRFENCE_SLACK_URL", "https://slack.com")
# Named here because it draws a review with the console's presenters, which `fence` may not import.
SLACK_APP_SENDER = "console.slack.sending.send"

# Processes, database, queue and live events

ACRFENCE_AGENT_THREADS = env.integer("ACRFENCE_AGENT_THREADS", 8, most=256)
ACRFENCE_WEB_THREADS = env.integer("ACRFENCE_WEB_THREADS", 8, most=256)
ACRFENCE_WORKER_THREADS = env.integer("ACRFENCE_WORKER_THREADS", 8, most=256)

# One for each thread that may want one, and a few for probes, long polls and sockets.
_connections = max(ACRFENCE_AGENT_THREADS + ACRFENCE_WEB_THREADS, ACRFENCE_WORKER_THREADS) + 4
DATABASES = {
    "default": database.configure(
        _required["DATABASE_URL"],
        direct_url=env.secret(database.DIRECT_VARIABLE),
        connections=_connections,
        statement_seconds=env.integer("ACRFENCE_STATEMENT_SECONDS", 30, least=0, most=86_400),
    )
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_redis_url = env.secret("ACRFENCE_REDIS_URL")
if _redis_url and not _redis_url.startswith(("redis://", "rediss://")):
    raise SetupError("ACRFENCE_REDIS_URL must start with redis:// or rediss://.")

# Empty means that tasks are queued in Postgres.
ACRFENCE_BROKER_URL = env.secret("ACRFENCE_BROKER_URL") or _redis_url
ACRFENCE_REDELIVERY_SECONDS = env.integer("ACRFENCE_REDELIVERY_SECONDS", 60, most=86_400)

CHANNEL_LAYERS: dict[str, Any] = {"default": {"BACKEND": "acrfence_site.runtime.layers.postgres.PostgresChannelLayer"}}
if _redis_url:
    CHANNEL_LAYERS["default"] = {
        "BACKEND": "acrfence_site.runtime.layers.redis.RedisChannelLayer",
        "CONFIG": {"url": _redis_url},
    }

# Django

DEBUG = False
ROOT_URLCONF = "acrfence_site.urls"
APPEND_SLASH = False
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.BODY_BYTES
TIME_ZONE = "UTC"
USE_TZ = True
USE_I18N = False

INSTALLED_APPS = installed.APPS

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "console.middleware.content_security_policy",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "console.middleware.resent_forms.act_once",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "console.middleware.current_tenant",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "console.shell.context",
            ]
        },
    }
]

# Served straight from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = api_conf.REST_FRAMEWORK
SPECTACULAR_SETTINGS = api_conf.SPECTACULAR_SETTINGS

LOGGING = logs.configuration()

# Security

# Derived, so that there is one secret to keep and rotating it rotates this too.
SECRET_KEY, *SECRET_KEY_FALLBACKS = (
    hmac.new(key, b"acrfence django secret key v1", "sha256").hexdigest() for key in ACRFENCE_MASTER_KEYS
)

_public = urlsplit(ACRFENCE_PUBLIC_URL)
_public_host = f"[{_public.hostname}]" if _public.netloc.startswith("[") else str(_public.hostname)
ALLOWED_HOSTS = [_public_host, "localhost", "127.0.0.1", "[::1]", *env.names("ACRFENCE_ALLOWED_HOSTS")]
CSRF_TRUSTED_ORIGINS = [ACRFENCE_PUBLIC_URL]

if _public.scheme == "https":
    # The service speaks plain HTTP, so an https address means that a proxy ends TLS and says so.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = _public.netloc
    # Probes and scrapers reach a node directly, and a redirect would turn an API client's POST into a GET.
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$", r"^api/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 60 * 60
    SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    SECURE_HSTS_PRELOAD = True
    SESSION_COOKIE_SECURE = True
    CSRF_COOKIE_SECURE = True

# Mail. Without a host none is sent.

EMAIL_HOST = env.text("ACRFENCE_SMTP_HOST")
_smtp_security = env.choice("ACRFENCE_SMTP_SECURITY", "starttls", "tls", "none")
EMAIL_USE_TLS, EMAIL_USE_SSL = _smtp_security == "starttls", _smtp_security == "tls"
EMAIL_PORT = env.integer("ACRFENCE_SMTP_PORT", {"starttls": 587, "tls": 465, "none": 25}[_smtp_security], most=65_535)
EMAIL_HOST_USER = env.text("ACRFENCE_SMTP_USER")
EMAIL_HOST_PASSWORD = env.secret("ACRFENCE_SMTP_PASSWORD")
EMAIL_TIMEOUT = 10
EMAIL_BACKEND = f"django.core.mail.backends.{'smtp' if EMAIL_HOST else 'dummy'}.EmailBackend"
DEFAULT_FROM_EMAIL = env.text("ACRFENCE_MAIL_FROM", f"acrfence@{_public_host}")

# The console and its accounts

# Every new tenant gets a budget on the operator's model.
ACRFENCE_SIGNUP = env.flag("ACRFENCE_SIGNUP", not ACRFENCE_ANALYZER_URL)
ACRFENCE_OIDC = signin.oidc()

FORM_RENDERER = "console.forms.Renderer"
SESSION_ENGINE = "console.accounts.sessions"
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/inbox"
AUTHENTICATION_BACKENDS = [
    "allauth.account.auth_backends.AuthenticationBackend",
    "console.accounts.addresses.EarlierAccountBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
# In the database, so that every process counts the same sign-in attempts.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "console_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

ALLAUTH_TRUSTED_PROXY_COUNT = env.integer("ACRFENCE_PROXY_COUNT", 0, least=0, most=10)
ACCOUNT_ADAPTER = "console.accounts.adapters.AccountAdapter"
ACCOUNT_FORMS = {"signup": "console.accounts.forms.SignupForm", "reset_password": "console.accounts.forms.ResetForm"}
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_EMAIL_VERIFICATION = "optional" if EMAIL_HOST else "none"
ACCOUNT_EMAIL_SUBJECT_PREFIX = "[ACRFence] "
ACCOUNT_REAUTHENTICATION_METHODS = ["password", "mfa", *(["code"] if EMAIL_HOST else [])]
ACCOUNT_SESSION_REMEMBER = True
MFA_ADAPTER = "console.accounts.factors.FactorAdapter"
MFA_TOTP_ISSUER = "ACRFence"
MFA_TOTP_TOLERANCE = 1
MFA_ALLOW_UNVERIFIED_EMAIL = True
SOCIALACCOUNT_ADAPTER = "console.accounts.provider.ProviderAdapter"
SOCIALACCOUNT_FORMS = {"signup": "console.accounts.forms.SocialSignupForm"}
SOCIALACCOUNT_AUTO_SIGNUP = False
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [ACRFENCE_OIDC] if ACRFENCE_OIDC else []}}
