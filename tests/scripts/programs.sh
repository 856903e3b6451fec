#!/bin/bash
# Runs the pairs of programs.txt under urcm run: by a link, by UDP on one host, and between two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
need rping ibv_rc_pingpong ib_send_bw
enter_namespace

describes_device() {
	"${run[@]}" ibv_devinfo -v | grep -E 'GID\[ *0\]:\s+::ffff:10.77.0.2, RoCE v2'
}

check ibv_devinfo describes_device
check_pairs_each_way
finish
