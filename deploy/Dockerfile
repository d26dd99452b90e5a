# From the repository's root: docker build -f deploy/Dockerfile -t acrfence-server:0.3.0 .
FROM python:3.11.13-slim-bookworm AS build
WORKDIR /src
COPY requirements/server.txt requirements/
RUN python -m venv /opt/acrfence \
    && /opt/acrfence/bin/pip install --no-cache-dir --no-deps -r requirements/server.txt
COPY pyproject.toml ./
COPY acrfence_site acrfence_site
COPY console console
COPY fence fence
RUN /opt/acrfence/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11.13-slim-bookworm
RUN groupadd --gid 10001 acrfence \
    && useradd --uid 10001 --gid 10001 --no-create-home --no-log-init --shell /usr/sbin/nologin acrfence
COPY --from=build /opt/acrfence /opt/acrfence
ENV PATH=/opt/acrfence/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["acrfence-server"]
CMD ["web", "--host", "0.0.0.0", "--port", "8000"]
