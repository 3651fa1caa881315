FROM python:3.15-slim

WORKDIR /opt/cpdg
COPY requirements.lock ./
RUN pip install --no-cache-dir --constraint requirements.lock torch
COPY . .
RUN pip install --no-cache-dir --constraint requirements.lock '.[s3]' \
    && useradd --uid 10001 --create-home cpdg \
    && install -d -o cpdg /data

USER cpdg
WORKDIR /data
# The image has no C compiler, which torch would need to compile some small products on a GPU.
ENV CPDG_HOME=/data XDG_CACHE_HOME=/data/cache TORCH_DISABLE_NATIVE_JIT=1
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health/live')"]
ENTRYPOINT ["cpdg"]
CMD ["serve", "--host", "0.0.0.0"]
