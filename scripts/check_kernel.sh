#!/bin/sh
# Runs check_kernel.c natively under the sanitizers, then for aarch64 under qemu-user.
# On Debian: apt-get install gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The floating-point flags are setup.py's.
build() {
    "$@" -std=c11 -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -g -Wall -Wextra -Werror \
        -I "$root/src/anescope/engine/arithmetic" "$root/scripts/check_kernel.c" \
        -pthread -lm -o "$scratch/check"
}

printf '%s, address and undefined-behaviour sanitizers: ' "$(uname -m)"
build "${CC:-cc}" -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
"$scratch/check"

printf 'aarch64, qemu-user: '
build aarch64-linux-gnu-gcc -static
qemu-aarch64 "$scratch/check"
