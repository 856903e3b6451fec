#!/bin/bash
# What programs find that look for the device by its files.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
enter_namespace
export TMPDIR=$work
port=/sys/class/infiniband/urcm0/ports/1

# prints TEXT COMMAND...
prints() {
	diff <(echo "$1") <("${run[@]}" "${@:2}")
}

follows_addresses() {
	ip addr del 10.77.0.2/24 dev eth0 && ip addr add 10.77.0.9/24 dev far &&
		prints far cat $port/gid_attrs/ndevs/0 && prints far ls /sys/class/infiniband/urcm0/device/net/
}

# A directory of that name that others can write to may hold anything.
shuns_open_directory() {
	chmod 777 "$work"/urcm-* && "${run[@]}" sh -c "readlink /proc/self/fd/0 <$port/state" | grep -- '-1/sys/'
}

writes_nothing_unasked() {
	mkdir "$work/empty" && TMPDIR=$work/empty "${run[@]}" cat /sys/class/infiniband_verbs "$0" 2>/dev/null
	rmdir "$work/empty"
}

says_why_not() {
	grep 'set TMPDIR' <(TMPDIR=/proc "${run[@]}" cat $port/state 2>&1)
}

check "the node" "${run[@]}" test -c /dev/infiniband/urcm0 -a -w /dev/infiniband/urcm0
check "the list of devices" prints urcm0 ls /sys/class/infiniband
check "the interface" prints eth0 ls /sys/class/infiniband/urcm0/device/net/
check "a GID" prints $'0000:0000:0000:0000:0000:ffff:0a4d:0002\nRoCE v2\neth0' cat $port/{gids,gid_attrs/types,gid_attrs/ndevs}/0
check "the P_Key" prints 0xffff cat $port/pkeys/0
check "an open directory is not used" shuns_open_directory
check "other addresses, other files" follows_addresses
check "nothing is written unasked" writes_nothing_unasked
check "a directory that cannot be written" says_why_not
finish
