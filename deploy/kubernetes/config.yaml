# The Secret `acrfence`, with the keys master_key and database_url, is yours to make. See docs/how-to/operations.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: acrfence
data:
  ACRFENCE_PUBLIC_URL: https://fence.example.com
  ACRFENCE_MASTER_KEY_FILE: /run/secrets/acrfence/master_key
  ACRFENCE_PROXY_COUNT: "1"
  DATABASE_URL_FILE: /run/secrets/acrfence/database_url
