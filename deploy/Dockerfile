# From the top of the repository: docker build -f deploy/Dockerfile -t coldpress .
# Then: docker run -p 8000:8000 -p 8001:8001 -v "$PWD/models:/models:ro" coldpress
FROM python:3.12-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/coldpress && /opt/coldpress/bin/pip install --no-cache-dir "/source[serve,tables,hub]"

FROM python:3.12-slim
COPY --from=build /opt/coldpress /opt/coldpress
# Kernels are compiled for the processor that runs them, so the cache is filled at run time.
ENV PATH=/opt/coldpress/bin:$PATH HOME=/tmp COLDPRESS_CACHE_DIR=/tmp/coldpress
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/v2/health/ready')"]
ENTRYPOINT ["coldpress", "serve", "--host", "0.0.0.0"]
CMD ["/models"]
