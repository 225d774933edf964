#!/bin/sh
# Numba reads only a cache that it can also write, and the image may be mounted read-only.
cp -RT /opt/caches /tmp/caches || echo "Croupier needs a /tmp that it can write to" >&2
exec "$@"
