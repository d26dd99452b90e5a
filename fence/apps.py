from django.apps import AppConfig


class FenceConfig(AppConfig):
    name = "fence"
    default_auto_field = "django.db.models.BigAutoField"
