#!/bin/bash
# urcm inject, for hosts and their networks.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
need socat
enter_hosts --networks 2 4
# urcm ping loads the library itself, and the other programs start faster without it.
unset LD_PRELOAD

# Each host appends the datagrams that it gets to one file.
for host in 1 2 3 4; do
	start_until 'starting data' urcm on host$host socat -dd -u UDP6-RECV:7000 "OPEN:$work/heard,creat,append"
done

# send FROM ADDRESS TEXT [COUNT]
send() {
	# shellcheck disable=SC2016
	urcm on "host$1" bash -c 'for ((i = 0; i < $2; i++)); do echo "$1" >"/dev/udp/$0/7000"; done' "$2" "$3" "${4:-1}"
}

heard() {
	grep -cx "$1" "$work/heard"
}

has_heard() {
	(($(heard "$1") >= $2))
}

heal_all() {
	urcm inject host1,host2,host3,host4 heal
}

# A datagram that a fault has let through has arrived by the time that later ones have.
heal_and_drain() {
	heal_all && send 1 host1 end && send 1 host2 end && send 1 host3 end && send 1 host4 end &&
		eventually has_heard end 4
}

# cuts PREFIX PATHS [TARGET FAULT]...: after those faults, a datagram to PREFIX + a host's number is
# lost on PATHS, such as 23 for both ways between host2 and host3, and arrives on every other path.
cuts() {
	local prefix=$1 lost=$2 from to expected=()

	: >"$work/heard"
	for ((from = 3; from < $#; from += 2)); do
		urcm inject "${@:from:2}" || return
	done
	for from in 1 2 3 4; do
		urcm on host$from bash -c "for to in 1 2 3 4; do echo $from\$to >/dev/udp/$prefix\$to/7000; done"
		for to in 1 2 3 4; do
			[[ $lost =~ $from$to|$to$from ]] || expected+=("$from$to")
		done
	done
	eventually has_heard '[1-4]*' ${#expected[@]} && heal_and_drain &&
		diff <(printf '%s\n' "${expected[@]}") <(grep -vx end "$work/heard" | sort)
}

check "no fault" cuts 10.77.0. ''
check "a pair" cuts 10.77.0. 23 host2:host3 isolate
check "by IPv6" cuts fd77:: 23 host2:host3 isolate
check "a host" cuts 10.77.0. '12 23 24' host2 isolate
check "two groups" cuts 10.77.0. '13 14 23 24' 'Host1, host2 : host3,host4' ' ISOLATE '
check "two pairs, but not between them" cuts 10.77.0. '12 34' host1:host2 isolate host3:host4 isolate
check "healing one pair" cuts 10.77.0. 34 host1:host2 isolate host3:host4 isolate host2:host1 heal
check "healing one host" cuts 10.77.0. '13 23 34' host2,host3 isolate host1:host2 isolate host2 heal
check "one network" cuts 10.77.1. '12 23 24' host2-eth1 isolate
check "leaves the other" cuts 10.77.0. '' host2-eth1 isolate
check "a host's loss" cuts 10.77.1. '14 24 34' host4 loss=100%
check "none ends it, but not an isolation" cuts 10.77.0. 12 host4 loss=100% host1:host2 isolate host4 none host1:host2 none

loses_some() {
	urcm inject host1:host2 loss=50%,seed=1 && send 1 host2 some 100 && heal_and_drain &&
		heard some && has_heard some 20 && ! has_heard some 80
}

duplicates() {
	urcm inject host1:host2 duplicate=100% && send 1 host2 twice && eventually has_heard twice 2 && heal_all
}

# The fault ends before the datagram that it has delayed is due.
is_overtaken() {
	urcm inject host1:host2 delay=60s && send 1 host2 slow && urcm inject host1:host2 delay=1us &&
		send 1 host2 fast && eventually has_heard fast 1 && ! has_heard slow 1 && heal_all
}

relays_broadcasts() {
	urcm inject host1:host2 isolate && urcm inject host1:host3 delay=1ms &&
		echo all | socat -u - UDP-DATAGRAM:10.77.0.255:7000,broadcast &&
		eventually has_heard all 3 && heal_and_drain && [[ $(heard all) == 3 ]]
}

for test in loses_some duplicates is_overtaken relays_broadcasts; do
	: >"$work/heard"
	check "${test//_/ }" $test
done

# Leaves a connection to an echo server on host2 on descriptor 3, and the server's id in $pid.
connect_by_tcp() {
	start_until listening urcm on host2 socat -dd TCP-LISTEN:7001,reuseaddr PIPE &&
		exec 3<>/dev/tcp/host2/7001 && echo hello >&3 && read -r -t 60 -u 3
}

stream_survives() {
	head -c 300k /dev/urandom >"$work/sent"
	start_until listening urcm on host2 socat -dd -u TCP-LISTEN:7002 "CREATE:$work/received" &&
		urcm inject host1:host2 loss=2%,reorder=5%,delay=100us &&
		socat -u "$work/sent" TCP:host2:7002 && wait "$pid" && cmp "$work/sent" "$work/received" && heal_all
}

# Only a packet that we send finds out that the host has restarted.
crash_is_silent() {
	connect_by_tcp && urcm on host2 touch /dev/shm/old && urcm inject host2 crash || return
	wait "$pid"
	(($? == 128 + 9)) && ends 125 'host2 has crashed' urcm on host2 true && urcm ls &&
		urcm inject host2 heal && urcm on host2 test ! -e /dev/shm/old &&
		! read -r -t 0 -u 3 && echo again >&3 && ends 1 'reset by peer' read -r -t 60 -u 3
}

check "a TCP stream survives loss" stream_survives
check "a crash is silent" crash_is_silent

ping=(urcm ping -i 0 -c 2 host3)
start_until listening urcm on host3 urcm ping --server
urcm inject host1:host3 delay=10ms
check "RDMA is delayed each way" ends 0 'least ([2-9][0-9]{4}|[0-9]{6,})\.[0-9] us' "${ping[@]}" -t 60
urcm inject host1:host3 isolate
check "and is cut off" ends 1 'No answer' "${ping[@]}" -t 0.2
check "but not from another host" urcm on host2 "${ping[@]}" -t 60
heal_all
check "a host's processes take their faults" urcm inject host3 reject=28
check "which they show" ends 1 'rejected' "${ping[@]}" -t 60
urcm inject host3 none
urcm inject host1:host3 loss=2%,delay=100us
check "none ends those, and RDMA survives loss" "${ping[@]}" -t 60 -b 300000
start_until listening urcm on host3 urcm ping --server --port 7001
kill -STOP "$pid"
eventually grep -q 'T (stopped)' "/proc/$pid/status"
check "a stopped process is named, though another takes the fault" ends 1 "process $pid: it is stopped" urcm inject host3 port-up
kill -CONT "$pid"
check "no process there" ends 1 'no process there' urcm inject host4 fatal

check "host1 cannot crash" ends 1 'host1 runs the command' urcm inject host1,host2 crash
check "nor can a path" ends 1 'only a whole host' urcm inject host2:host3 crash
check "a host too many" ends 1 'no host5; the last is host4' urcm inject host2:host5 isolate
check "a network too many" ends 1 'no such network' urcm inject host2-eth2 isolate
check "no common network" ends 2 'share no network' urcm inject host2-eth0:host3-eth1 isolate
check "a host and itself" ends 2 'both sides' urcm inject host2:host2 isolate
check "half a pair" ends 2 'expected hosts' urcm inject host2: isolate
check "an unknown fault" ends 2 'expected isolate, heal' urcm inject host2 melt
check "a bad value" ends 2 'from 0% to 100%' urcm inject host2 loss=101%
check "two kinds of fault" ends 2 'go together' urcm inject host2 loss=1%,drop=REQ
check "a path has no port" ends 2 'expected isolate' urcm inject host2:host3 port-down
check "a process is no host" ends 2 'not for a process' urcm inject $$ isolate
finish
