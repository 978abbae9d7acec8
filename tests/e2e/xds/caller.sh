#!/usr/bin/env bash
# Calls a target again and again, and prints who answered.
while true; do
    grpcurl -plaintext -max-time 2 -import-path "$(dirname "$0")" -proto worker.proto "$1" Worker/Who 2>/dev/null |
        grep -o '[0-9]\+' || echo failed
done
