"""Settings for Django REST framework and the OpenAPI document. Imported before Django is set up."""

REST_FRAMEWORK = {
    # A view that does not derive from `fence.api.rest.View` lets nobody in.
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_METADATA_CLASS": None,
    "DEFAULT_SCHEMA_CLASS": "fence.api.openapi.Schema",
    "EXCEPTION_HANDLER": "fence.api.rest.handle_exception",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": None,
}

SPECTACULAR_SETTINGS = {
    "TITLE": "ACRFence",
    "DESCRIPTION": "Stops a rewound agent from repeating what it has already done. A verdict is always a 200.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "POSTPROCESSING_HOOKS": [],
}
