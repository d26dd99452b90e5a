from django.apps import AppConfig

from fence import secret_formats


class FenceConfig(AppConfig):
    name = "fence"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        secret_formats.install()
