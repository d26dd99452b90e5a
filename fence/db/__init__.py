"""PostgreSQL as the fence uses it: a Django backend that knows the tenant, and prepared SQL."""
