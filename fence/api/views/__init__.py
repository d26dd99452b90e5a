"""The REST views, one module to a resource."""
