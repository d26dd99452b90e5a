"""How forms are drawn."""

from django.forms.renderers import TemplatesSetting


class Renderer(TemplatesSetting):
    """`{{ form }}` and `{{ form.name.as_field_group }}` give the console's markup."""

    form_template_name = "console/form.html"
    field_template_name = "console/field.html"
