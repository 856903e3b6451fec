# An image that holds only urcm, for any image with glibc 2.28 or later to copy:
#   docker build -t urcm .
#   COPY --from=urcm / /usr/local/
FROM debian:12 AS build
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
WORKDIR /source
COPY . .
RUN ./quickstart binary && packaging/setup /urcm build/urcm-*-linux-*.tar.gz

FROM scratch
COPY --from=build /urcm /
