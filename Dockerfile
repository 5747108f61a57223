FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN make module

FROM envoyproxy/envoy:v1.40.2
WORKDIR /dripgate
COPY --from=build /src/dist/dripgate.wasm dist/
COPY envoy/*.yaml envoy/
# Only the proxy listens beyond the container's own loopback, and Redis is another container.
RUN sed -i -e 's/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/' \
           -e 's/127.0.0.1, port_value: 6379/redis, port_value: 6379/' envoy/*.yaml \
    && chmod -R a+rX .
CMD ["envoy", "-c", "envoy/envoy.yaml"]
