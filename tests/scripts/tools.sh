#!/bin/bash
# urcm ping, ls and doctor, and the completion.
# shellcheck source=tests/scripts/common.sh
# shellcheck disable=SC2016
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
need jq rping ibv_rc_pingpong socat
enter_namespace

ping=("$urcm" ping --device soft --interval 0)
doctor=("$urcm" doctor --device soft)

# listed FILTER: jq has to find it true of what urcm ls says.
listed() {
	"$urcm" ls --json | jq -e "$1"
}

# connection PID FILTER
connection() {
	eventually listed ".[] | select(.pid == $1) | .endpoints | any(.cm_state == \"ESTABLISHED\" and $2)"
}

check "nothing to list" ends 0 '^PID +PROCESS[^0-9]*$' "$urcm" ls
check "nor as JSON" listed '. == []'
check "a healthy host" ends 0 'because --device.*nobody has it.*10.77.0.2 on eth0, MTU 1500.*self-test  connected to a second process.*No problem' "${doctor[@]}"
check "a route" ends 0 'ok +route +to 10.77.0.2 from 10.77.0.2 on urcm0, path MTU 1024' "${doctor[@]}" 10.77.0.2
check "no route" ends 1 'PROBLEM route +to 10.88.0.1: Network is unreachable' "${doctor[@]}" 10.88.0.1
check "no neighbour" ends 1 'PROBLEM route .*next hop' "${doctor[@]}" 10.77.0.9
check "no loopback" ends 1 "PROBLEM self-test .*ip link set lo up" unshare --net "${doctor[@]}"
check "good settings" ends 0 'ok +setting +URCM_CM_RETRIES=0xf' env URCM_CM_RETRIES=0xf URCM_LINK= URCM_LOG=' ' "${doctor[@]}"
check "a bad number" ends 1 'PROBLEM setting +URCM_CM_RETRIES=16 is ignored: .*0 to 15' env URCM_CM_RETRIES=16 "${doctor[@]}"
check "a bad word" ends 1 'PROBLEM setting +URCM_LOG=1 is ignored: .*one of off, warn, explain, debug' env URCM_LOG=1 "${doctor[@]}"
check "a bad fault" ends 1 'PROBLEM setting +URCM_FAULT=loss=x is ignored' env URCM_FAULT=loss=x "${doctor[@]}"
check "a bad list of NICs" ends 1 'PROBLEM setting +URCM_NIC=eth0,, is ignored' env URCM_NIC=eth0,, "${doctor[@]}"
check "missing suppressions" ends 1 'PROBLEM setting +URCM_SUPPRESSIONS=' env URCM_SUPPRESSIONS="$work/none" "${doctor[@]}"
check "a capture that cannot be written" ends 1 'PROBLEM setting +URCM_CAPTURE=.*No such file' \
	env URCM_CAPTURE="$work/none/x.pcap" "${doctor[@]}"
check "a self-test that fails" ends 1 'URCM_FAULT=reject=28.*PROBLEM self-test .*rejected' env URCM_FAULT=reject=28 "${doctor[@]}"
$CC -D_GNU_SOURCE "$srcdir/tests/scripts/deny.c" -o "$work/deny"

# limited OPTION VALUE COMMAND...
limited() (
	ulimit "$1" "$2" && exec "${@:3}"
)

# finds_highest_failing_limit OPTION FIRST STEP: raise a limit until the doctor is content. Just below
# that, one process can do everything but connect to another, and the doctor has to name the limit.
finds_highest_failing_limit() {
	local value status

	for ((value = $2; value < $2 + 200 * $3; value += $3)); do
		status=0
		limited "$1" $value "${doctor[@]}" >"$work/said" 2>&1 || status=$?
		((status != 0)) || break
	done
	cat "$work/said"
	((status == 0 && value > $2)) && ends 1 "PROBLEM self-test.*PROBLEM limit .*ulimit $1" limited "$1" $((value - $3)) "${doctor[@]}"
}

check "a file size limit" ends 1 "PROBLEM self-test.*PROBLEM limit .*ulimit -f" limited -f 64 "${doctor[@]}"
check "too few descriptors" finds_highest_failing_limit -n 5 1
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	echo "skipped: the limit on address space, since a sanitizer cannot start under it"
else
	check "too little address space" finds_highest_failing_limit -v 8192 1024
fi
check "no getrandom" ends 1 'PROBLEM getrandom' "$work/deny" getrandom "${doctor[@]}"

# serves_ipv4 WILDCARD PREFIX...
serves_ipv4() {
	local status=0

	start_until "^listening on $1:7475" "${@:2}" "${ping[@]}" --server || return
	"${@:2}" "${ping[@]}" -c 1 10.77.0.2 || status=1
	stop "$pid" && ((status == 0))
}

check "a server on a kernel without IPv6" serves_ipv4 0.0.0.0 "$work/deny" ipv6
ip -6 addr flush dev eth0
check "a server on a host without IPv6 addresses" serves_ipv4 '\[::\]' env
ip addr add fd77::2/64 dev eth0 nodad

if [[ ! -e /dev/infiniband ]]; then
	check "the reason for the choice" ends 0 'software device, because /dev/infiniband has no device' "$urcm" doctor
	check "no real device" ends 1 'PROBLEM device .*--device soft' "$urcm" doctor --device real
else
	echo "skipped: the choice of device, since this machine has RDMA hardware"
fi

start_until 'starting data transfer' socat -dd -u UDP4-RECV:4791,bind=10.77.0.2 /dev/null
check "a stranger on port 4791" ends 1 "PROBLEM port 4791  at 10.77.0.2, process $pid .socat." "${doctor[@]}"
stop "$pid"

check "no server" ends 1 "no listener on that port .status 8.. Start 'urcm ping --server'" "${ping[@]}" 127.0.0.1
check "no address" ends 2 'needs the address of a server' "${ping[@]}"
for bad in --count=1.5 --bytes=0 --bytes=1048577 --port=65536 --timeout=nan --interval=; do
	check "$bad" ends 2 "${bad%=*} .*a number from" "${ping[@]}" "$bad" 127.0.0.1
done

start_until '^listening on \[::\]:7475' "${ping[@]}" --server
server=$pid
check "a second server" ends 1 'cannot listen.*another --port' "${ping[@]}" --server
for address in 127.0.0.1 fd77::2; do
	check "a ping of $address" ends 0 '^connected to .* in [0-9.]+ us.*round trip 3 in.*3 round trips: least' "${ping[@]}" -c 3 $address
done
check "the largest" ends 0 '1048576 bytes: round trip 2' "${ping[@]}" -c 2 -b 1048576 ::1
check "a client that is no ping" ends 255 'REJECTED' "${run[@]}" rping -c -a 127.0.0.1 -p 7475
check "urcm on port 4791" ends 0 "ok +port 4791  at 10.77.0.2, urcm in process $server " "${doctor[@]}"

start_until 'round trip 1' "${ping[@]}" -b 100 -i 1000 127.0.0.1
client=$pid
check "a listener" listed ".[] | select(.pid == $server) | .endpoints[0] | .cm_state == \"LISTEN\" and .local == \"[::]:7475\" and .peer == null"
check "a connection" connection "$client" '.peer == "127.0.0.1:7475" and .port_space == "tcp" and .qp_type == "RC" and
	.qp_state == "RTS" and .carrier == "shm" and .bytes_sent >= 100 and .bytes_received >= 100'
check "its ends name each other" listed '[.[].endpoints[] | select(.qpn)] | length == 2 and .[0].qpn == .[1].peer_qpn and .[0].local == .[1].peer'
check "as a table" ends 0 "$client +urcm +tcp +127.0.0.1:[0-9]+ +127.0.0.1:7475 +ESTABLISHED +RC +0x[0-9a-f]+ +RTS +shm +[1-9]00 " "$urcm" ls
check "another namespace sees none" ends 0 '^\[\]$' unshare --net "$urcm" ls --json

kill -STOP "$server"
check "a stopped process" eventually ends 0 "$client +urcm +tcp.*$server urcm is stopped" "$urcm" ls
check "does not keep port 4791 from others" ends 0 'ok +port 4791.*shares it' "${doctor[@]}"
check "and is pinged" ends 1 'No answer to the request came within 0.2 s' "${ping[@]}" -t 0.2 127.0.0.1
kill -KILL "$server"
check "a server that dies" ends 1 '' wait "$client"
check "is reported" grep 'connection with 127.0.0.1:7475 has ended' "$log"

export URCM_LINK=udp
start_until '^listening' "${ping[@]}" --server 10.77.0.2
server=$pid
start_until 'round trip 30 ' env URCM_FAULT=loss=10%,seed=1 "${ping[@]}" -c 100000 -i 0.01 -t 60 -b 4096 10.77.0.2
check "retransmissions, on the wire" connection "$pid" '.carrier == "udp" and .retransmissions > 0'
check "the drops of a connection" connection "$server" '.drops.unexpected > 0'
printf 'not RoCE' >/dev/udp/10.77.0.2/4791
check "and of processes" eventually ends 0 "has dropped in all: bad_icrc=1," "$urcm" ls
check "also injected ones" listed ".[] | select(.pid == $pid) | .drops.injected > 0"
kill "$pid" "$server"
unset URCM_LINK

ln -s "$(command -v ibv_rc_pingpong)" "$work/"$'é"\e[1m\n\xff) T'
start_until 'local address' "${run[@]}" stdbuf -oL "$work/"é* -g 0
check "a QP without an id" listed ".[] | select(.pid == $pid) | .endpoints[0] | .qp_state == \"INIT\" and .cm_state == null"
check "a name is escaped" grep -F ' \303\251\"\033[1m\n\377) T ' <("$urcm" ls)
check "in JSON too" listed 'any(.name == "é\"\u001b[1m\n\ufffd) T")'
kill "$pid"

start_until 'listening on' socat -dd ABSTRACT-LISTEN:urcm2/status/silent,fork SYSTEM:'read -r line'
check "a process that does not answer" listed "any(.pid == $pid and .state == \"silent\")"
check "a full disk" ends 1 'cannot write' sh -c '"$0" ls >/dev/full' "$urcm"

# offers LINE WORDS
offers() {
	PATH=$PWD:$PATH bash -c '. /usr/share/bash-completion/bash_completion && . "$0"
		COMP_LINE=$1 COMP_POINT=${#1}
		read -ra COMP_WORDS <<<"${1//=/ = }"
		[[ $1 != *" " ]] || COMP_WORDS+=("")
		COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_urcm
		echo "${COMPREPLY[*]}"' "$srcdir/tools/completion/urcm" "$1" | tee /dev/stderr | grep -qE "^$2$"
}

if [[ -e /usr/share/bash-completion/bash_completion ]]; then
	check "completing a command" offers 'urcm d' doctor
	check "an option" offers 'urcm run --ca' --capture
	check "one of another command" offers 'urcm ping --s' --server
	check "a value" offers 'urcm run --device s' soft
	check "a value after =" offers 'urcm doctor --device=r' real
	check "an option with a hyphen" offers 'urcm run --req' --require-traffic
	check "a check" offers 'urcm run --strict=no-me' no-memlock
	check "an adapter" offers 'urcm run --adapter inf' infiniband
	check "a program after --timeout" offers 'urcm run --timeout 5 ibv_rc_p' '(ibv_rc_pingpong ?)+'
	check "a fault to inject" offers 'urcm inject 1 port-d' port-down
	check "a program among hosts" offers 'urcm hosts --networks 2 3 ibv_rc_p' '(ibv_rc_pingpong ?)+'
	check "a limit" offers 'urcm run --limit inl' inline=
	check "a program after --strict" offers 'urcm run --strict ibv_rc_p' '(ibv_rc_pingpong ?)+'
	check "a program" offers 'urcm run --device soft --fault loss=1% ibv_rc_p' '(ibv_rc_pingpong ?)+'
else
	echo "skipped: the completion, since bash-completion is not installed"
fi
finish
