#!/bin/bash
# Runs the pairs of programs.txt under urcm run: by a link, by UDP on one host, and between two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/scripts/pairs.sh
. "$srcdir/tests/scripts/pairs.sh"
for program in rping ibv_rc_pingpong ib_send_bw; do
	command -v $program >/dev/null || skip "$program is not installed (rdmacm-utils, ibverbs-utils, perftest)"
done
enter_namespace

describes_device() {
	"${run[@]}" ibv_devinfo -v | grep -E 'GID\[ *0\]:\s+::ffff:10.77.0.2, RoCE v2'
}

check ibv_devinfo describes_device
for_each_pair . check_pair "by a link"
URCM_LINK=udp for_each_pair . check_pair "by UDP"

# The second host lasts until its input ends, with this script.
coproc unshare --net sh -c 'echo && exec cat'
read -r -u "${COPROC[0]}"
"$srcdir/tests/scripts/second-host" "$COPROC_PID"
# With -R, perftest's client races its server to a second listen, and between hosts it can win.
except='-cm$' for_each_pair . check_pair "between hosts" nsenter --net --target "$COPROC_PID"
finish
