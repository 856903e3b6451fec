# shellcheck shell=bash
# Running the two halves of a line of programs.txt, or of the file $pairs. Follows common.sh.

# libfabric 1.17 crashes if it sees DISCONNECTED before a last message, as it may after being
# preempted. So it is told to look for CM events only twice a second, in place of a hundred times.
export FI_OFI_RXM_CM_PROGRESS_INTERVAL=500000

# for_each_pair PATTERN COMMAND...: with the fields in variables, for the lines whose names match
# PATTERN.
for_each_pair() {
	local name server client wanted stays

	while IFS=$'\t' read -r -u 3 name server client wanted stays; do
		if [[ $name =~ $1 ]]; then
			"${@:2}"
		fi
	done 3< <(grep -v '^#' "${pairs:-${srcdir:?}/tests/scripts/programs.txt}" | sed 's/ | /\t/g')
}

# On the server's side. The lab's guest cannot map a file that it shares with the host.
copy_path() {
	if [[ ${LAB:-} && ${server_host:-2} == 2 ]]; then echo /run/copy; else echo "${LAB:-$work}/copy"; fi
}

# start_program LINE PREFIX...: replaces the shell. The server is host number $server_host, or 2, and
# the client $client_host, or the same.
start_program() {
	local line=$1 words

	line=${line/ A6/ fd77::${server_host:-2}}
	line=${line/ A/ 10.77.0.${server_host:-2}}
	line=${line/ C6/ fd77::${client_host:-2}}
	line=${line/ C / 10.77.0.${client_host:-2} }
	line=${line/:COPY/:$(copy_path)}
	read -ra words <<<"${line/ G/ ${gid_index:-0}}"
	exec timeout -k 2 "${time_limit:-60}" "${@:2}" "${words[@]}" </dev/null
}

# A server is ready once it listens by TCP or the kernel's CM, or holds a port's name and sleeps.
is_listening() {
	case $name in
	mckey*) ip maddr | grep -qE ' (239\.|ff[01]5::)' && sleep 0.1 ;;
	rstream* | riostream) holds_port || kernel_listens ;; # these never sleep
	udpong) [[ $(ss -Hul sport 7174) ]] ;;
	*) has_listener ;;
	esac
}

kernel_listens() {
	[[ -e /dev/infiniband ]] && rdma resource show cm_id 2>&1 | grep -q LISTEN
}

has_listener() {
	[[ $(ss -Htl) ]] || kernel_listens ||
		{ holds_port && [[ $(ps -o stat= --ppid "$server_pid") == S* ]] && sleep 0.1; }
}

start_server() {
	start_program "$server" "$@" &
	server_pid=$!
	until is_listening; do
		kill -0 "$server_pid" || return
		sleep 0.01
	done
}

# end_server CLIENT_STATUS
end_server() {
	local status=0

	[[ $1 == 0 && -z $stays ]] || kill "$server_pid"
	wait "$server_pid" || status=$?
	# A server that stays has to last until our SIGTERM.
	[[ $status == 0 || ($stays && $status == 143) ]] || ! echo "the server's exit status was $status" || return
	[[ $client != *:COPY ]] || { cmp /bin/bash "$(copy_path)" && rm "$(copy_path)"; }
}

run_client() {
	local status=0

	(start_program "$client" "$@") >"${work:?}/client" 2>&1 || status=$?
	cat "$work/client"
	((status == 0)) && grep -Eq "$wanted" "$work/client"
}

# check_pair LABEL [CLIENT_PREFIX...]: both under urcm run.
check_pair() {
	check "$name, $1" run_pair "${@:2}"
}

run_pair() {
	local status=0

	start_server "${run[@]:?}" && run_client "$@" "${run[@]}" || status=$?
	end_server $status && ((status == 0))
}

# All of the file: by a link, by UDP on one host, and between two. The script is in its namespace.
check_pairs_each_way() {
	for_each_pair . check_pair "by a link"
	URCM_LINK=udp for_each_pair . check_pair "by UDP"

	# The second host lasts until its input ends, with the script.
	coproc unshare --net sh -c 'echo && exec cat'
	read -r -u "${COPROC[0]}"
	"$srcdir/tests/scripts/second-host" "$COPROC_PID"
	client_host=1 for_each_pair . check_pair "between hosts" nsenter --net --target "$COPROC_PID"
}
