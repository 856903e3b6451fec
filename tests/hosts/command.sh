#!/bin/bash
# urcm hosts and urcm on: what a host has, the options, and how a run ends.
# shellcheck disable=SC2016 # the quoted commands are for the shells on the hosts
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
need jq flock
need_hosts
mkdir "$work/tmp"

# inside COMMANDS [OPTION...]: on the first of three hosts.
inside() {
	"${hosts[@]}" "${@:2}" 3 bash -ec "$1"
}

# differs FILE: between the three hosts.
differs() {
	[[ $(inside "for i in 1 2 3; do urcm on host\$i cat $1; done" | sort -u | wc -l) == 3 ]]
}

# This goes on once host2 has a server, whose output is then on descriptor 3.
serve='exec 3< <(exec urcm on host2 urcm ping --server); read -r -u 3'
ping='urcm on host3 urcm ping -i 0 -c 2 -b 1000 -t 60'

check "a host's name" ends 0 '^host1.host3$' inside 'uname -n; urcm on host3 uname -n'
check "names resolve" ends 0 '^10.77.0.3 .*10.77.1.2 ' inside 'getent hosts host3 host2-eth1' --networks 2
check "a host is found in any case, and by its address" ends 0 '^host2.host3$' \
	inside 'urcm on " HOST2 " uname -n; urcm on 10.77.0.3 uname -n'
check "there is no route out" ends 0 '^10.77.0.0/24 [^/]*224.0.0.0/4 [^/]*$' inside 'ip route; ip -6 route show default'
check "each has its own GUID" differs /sys/class/infiniband/urcm0/node_guid
check "boot id" differs /proc/sys/kernel/random/boot_id
check "interfaces in sysfs" differs /sys/class/net/eth0/address
check "and /dev/shm" inside 'touch /dev/shm/mine; urcm on host2 test ! -e /dev/shm/mine'
check "the device's files are real" ends 0 '^4: ACTIVE.0000:.*:ffff:0a4d:0002$' inside \
	'cd /; urcm on host2 env -i sh -ec "test -c /dev/infiniband/uverbs0; cd /sys/class/infiniband/urcm0/ports/1; cat state gids/0"'
check "each network has a device" ends 0 '^eth0.eth1$' \
	inside 'env -i cat /sys/class/infiniband/urcm[01]/ports/1/gid_attrs/ndevs/0' --networks 2
check "--nic names it" ends 0 '^mlx5_0$' inside 'env -i ls /sys/class/infiniband/' --nic mlx5_0=eth0
check "a pseudo-terminal opens" inside 'exec 3</dev/ptmx'
check "RDMA by name, IPv6 and the second network" \
	inside "$serve; for peer in host2 fd77::2 host2-eth1; do $ping \$peer; done" --networks 2
check "the last of 64 hosts" ends 0 '2 round trips' "${hosts[@]}" 64 bash -ec "$serve; ${ping/host3/host64} host2"
check "hosts within hosts" ends 0 '^host5$' inside 'urcm on host2 urcm hosts 5 urcm on host5 uname -n'

check "on keeps the arguments" ends 0 '^<a  b><\$c><-x><>$' inside 'urcm on host2 printf "<%s>" "a  b" "\$c" -x ""'
check "the directory, environment, input and pid" inside 'cd /usr; export A=b
	echo in | sh -c "P=\$\$ exec urcm on host2 sh -c '\''test \$(pwd -P)\$A\$(cat)\$P = /usrbin\$\$'\''"'
check "it takes a command line, as ssh does" ends 0 '^host2.host3.a b$' \
	inside 'urcm on host2 "true; uname" -n; urcm on -x host3 uname "\"-n\""; urcm-rsh host2 echo "a  b"'
check "a missing program" ends 127 "cannot run 'no-such'" inside 'urcm on host2 no-such'
check "a host too many" ends 125 'no host4; the last is host3' inside 'urcm on host4 true'
check "a network too many" ends 125 'no network eth5.*no network eth9' \
	inside 'urcm on host2-eth5 true || urcm on 10.77.9.2 true'
check "not a host" ends 2 "'node2' is not a host" "$urcm" on node2 true
check "on, outside" ends 125 "outside a run of 'urcm hosts'" "$urcm" on host2 true
check "inject, outside" ends 1 "outside a run of 'urcm hosts'" "$urcm" inject host2 crash

check "urcm ls covers all hosts" ends 0 '^2$' inside "$serve
	exec 4< <(exec urcm on host3 urcm ping --server); read -r -u 4; urcm ls --json | jq length"
check "so does --summary" ends 0 'connections +2 .*bytes sent +[1-9][0-9]{3}' inside "$serve; $ping host2" --summary
check "--require-traffic" ends 67 'no process moved' inside true --require-traffic
check "--capture" inside "$serve; $ping host2" --capture "$work/capture"
check "which has their packets" test "$(stat -c %s "$work/capture")" -gt 4000
$CC -g -D_GNU_SOURCE -I "$srcdir/include" "$srcdir"/tests/strict/{corpus/deregisters-twice,rig}.c \
	lib/real/.libs/librdmacm.so -libverbs -o "$work/bug"
check "and --strict" ends 66 'has reported 1 bug' inside "urcm on host2 $work/bug || true" --strict
check "--timeout" ends 124 'has not ended' inside 'urcm on host2 sleep 600' --timeout 200ms
check "--repeat heals the hosts for each run" ends 0 'host2.*host2' \
	inside 'urcm on host2 uname -n; urcm inject host2 crash' --repeat 2

for count in 0 255 three; do
	check "$count hosts" ends 2 'COUNT.*a number from 1 to 254' "$urcm" hosts $count true
done
check "no command" ends 2 'needs a program' "$urcm" hosts 2
check "too many networks" ends 2 'networks.*from 1 to 8' "$urcm" hosts --networks 9 2 true
check "a real device" ends 2 'only the software device' "$urcm" hosts --device real 2 true
check "a missing interface" ends 2 'no interface eth1' inside true --nic eth1

# Leaves a process on host2 that ignores signals, and holds a lock for as long as it lives.
start_stubborn() {
	TMPDIR=$work/tmp start_until ready "${hosts[@]}" 2 bash -c "trap 'exit 7' TERM; $serve
		cat /sys/class/infiniband/urcm0/node_guid
		urcm on host2 setsid flock $work/lock sh -c 'trap \"\" TERM HUP; echo ready; sleep 600' & wait" &&
		! flock -n "$work/lock" true
}

# ends_all SIGNAL STATUS
ends_all() {
	local status=0

	start_stubborn && kill "-$1" "$pid" || return
	wait "$pid" || status=$?
	((status == $2)) && flock -w 60 "$work/lock" true && [[ -z $(ls -A "$work/tmp") ]]
}

check "the status is the command's" ends 9 '^$' inside 'exit 9'
check "so is its signal" ends $((128 + 10)) '' inside 'kill -USR1 $$'
check "a signal is passed on, and nothing is left" ends_all TERM 7
check "nor after SIGKILL" ends_all KILL $((128 + 9))

# These have a user namespace, in which they are user 1000 and have no capability.
as_user=(unshare --map-user=1000 --map-group=1000)
check "an ordinary user stays that user" ends 0 '^1000.*2 round trips' "${as_user[@]}" "${hosts[@]}" 3 \
	bash -ec "urcm on host2 id -u; $serve; urcm inject host3 crash; urcm inject host3 heal
		urcm inject host2:host3 delay=1ms; $ping host2"
check "is told what to allow" ends 125 'sysctl user.max_user_namespaces=' "${as_user[@]}" --keep-caps sh -c \
	'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --ambient-caps=-all "$0" hosts 2 true' "$urcm"
finish
