#!/bin/sh
# Makes the secrets that compose.yaml needs, in secrets/ beside it. A secret that exists is never replaced.
set -eu
cd "$(dirname "$0")"
mkdir -p secrets
# Compose mounts each file as it is, for users other than you. So the folder is private and the files are not.
chmod 700 secrets
umask 022
for name in master_key database_password superuser_password; do
    [ -s "secrets/$name" ] || head -c 32 /dev/urandom | base64 | tr '+/' '-_' | tr -d '=' >"secrets/$name"
done
[ -s secrets/database_url ] ||
    echo "postgresql://acrfence:$(cat secrets/database_password)@postgres:5432/acrfence" >secrets/database_url
echo "Keep a copy of $PWD/secrets/master_key away from the database's backups. The data is lost without it."
