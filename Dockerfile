FROM python:3.11.13-slim-bookworm AS build
ARG EXTRAS=postgres,dask,onnx
WORKDIR /src
COPY . .
RUN python -m venv /opt/fitline \
    && /opt/fitline/bin/pip install --no-cache-dir --no-compile -c constraints.txt ".[$EXTRAS]" \
    && /opt/fitline/bin/python -I deploy/trim.py

FROM python:3.11.13-slim-bookworm
RUN useradd --uid 10001 --create-home fitline && install -d -o fitline /var/lib/fitline
COPY --from=build /opt/fitline /opt/fitline
# Beyond loopback, the service starts only once it is given keys or FITLINE_NO_AUTH.
ENV PATH=/opt/fitline/bin:$PATH \
    FITLINE_HOST=0.0.0.0 \
    FITLINE_PORT=8000 \
    FITLINE_DATABASE_URL=sqlite:////var/lib/fitline/fitline.db
USER 10001
WORKDIR /home/fitline
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['FITLINE_PORT'])); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
CMD ["fitline", "serve"]
