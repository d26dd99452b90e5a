-- For psql, as a superuser. The service's role is an ordinary one, so that row-level security applies to it.
\set password `cat /run/secrets/database_password`
CREATE ROLE acrfence LOGIN NOSUPERUSER NOBYPASSRLS PASSWORD :'password';
CREATE DATABASE acrfence OWNER acrfence ENCODING 'UTF8';
