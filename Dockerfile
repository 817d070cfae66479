FROM python:3.11-slim-trixie AS build
RUN pip install --no-cache-dir "uv==0.14.*"
ENV UV_PROJECT_ENVIRONMENT=/opt/autopop UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /src
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --frozen --no-dev --no-install-project
COPY autopop autopop
COPY static static
RUN uv sync --frozen --no-dev --no-editable

FROM python:3.11-slim-trixie
# For backups. It is version 17, and must be no older than the server.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home autopop \
    && install --directory --owner autopop --mode 0700 /backups
COPY --from=build /opt/autopop /opt/autopop
ENV PATH=/opt/autopop/bin:$PATH
USER 10001
WORKDIR /home/autopop
EXPOSE 8000
ENTRYPOINT ["autopop"]
CMD ["web", "--host", "0.0.0.0"]
