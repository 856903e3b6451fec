#!/bin/bash
# A running QEMU guest migrates by RDMA between two processes, and arrives with its memory whole.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
need qemu-system-x86_64 socat
enter_namespace

# start NAME ARGUMENT...: the guest has no disk, so its firmware keeps looking for one.
start() {
	timeout 100 "${run[@]}" qemu-system-x86_64 -accel tcg -m 64 -nodefaults -display none \
		-monitor "unix:$work/$1,server,nowait" "${@:2}" &
	started+=($!)
	eventually test -S "$work/$1"
}

say() {
	echo "$2" | socat -t 10 - "unix-connect:$work/$1,shut-down"
}

answers() {
	say "$1" "$2" | grep -a "$3"
}

has_pattern() {
	say "$1" "pmemsave 0x1000000 $(stat -c %s "$work/pattern") \"$work/saved\"" && cmp "$work/pattern" "$work/saved"
}

migrates() {
	local started=() status=0 pid

	rm -f "$work"/{from,to,saved}
	start from -device "loader,file=$work/pattern,addr=0x1000000,force-raw=on"
	start to -incoming rdma:10.77.0.2:4444
	eventually answers to "info status" inmigrate && say from "migrate -d rdma:10.77.0.2:4444" &&
		eventually answers from "info migrate" "status: completed" &&
		eventually answers to "info status" running && has_pattern to || status=1
	for pid in "${started[@]}"; do
		kill "$pid" && wait "$pid" || status=1
	done
	return $status
}

head -c 8M /dev/urandom >"$work/pattern"
for link in auto udp; do
	URCM_LINK=$link check "URCM_LINK=$link" migrates
done
finish
