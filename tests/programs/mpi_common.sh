# shellcheck shell=bash
# For the tests of MPI and UCX. Follows common.sh and enter_namespace.
# shellcheck source=tests/programs/two_hosts.sh
. "${srcdir:?}/tests/programs/two_hosts.sh"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# Stands in for ssh, which passes on no environment, and so no LD_PRELOAD.
cat >"$work/remote-shell" <<SHELL
#!/bin/sh
shift
exec nsenter --net --uts --target $far_pid env -i PATH="$PATH" HOME="$work" TMPDIR="$work" sh -c "\$*"
SHELL
chmod +x "$work/remote-shell"

# Open MPI leaves UCX out unless it sees a Mellanox device, or is told to take any.
through_ucx=(--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x 'UCX_TLS=rc,self')
through_libfabric=(--mca pml cm --mca mtl ofi -x 'FI_PROVIDER=verbs;ofi_rxm')

# mpi_passes MPIRUN ARGUMENT...
mpi_passes() {
	ends 0 '4 ranks passed' timeout -k 2 90 "$1" -n 4 --bind-to none --mca mpi_yield_when_idle 1 "${@:2}"
}

# check_mpi MPIRUN PROGRAM. Each rank sends 1 MiB to each of the other three, twice.
check_mpi() {
	local place hosts=(--host localhost:4) due=$((24 << 20))

	for place in "one host" "two hosts"; do
		check "through UCX, on $place" sends_at_least $due \
			mpi_passes "$1" "${hosts[@]}" "${through_ucx[@]}" "${run[@]}" "$2" one-sided
		check "through libfabric, on $place" sends_at_least $due \
			mpi_passes "$1" "${hosts[@]}" "${through_libfabric[@]}" "${run[@]}" "$2"
		hosts=(--host '10.77.0.2:2,10.77.0.1:2' --mca plm_rsh_agent "$work/remote-shell")
		due=$((due / 2))
	done
}

# The hosts get a second link, eth1, with 10.78.0.2 here and 10.78.0.1 there.
add_second_link() {
	ip link add eth1 type veth peer name far1 netns "$far_pid"
	ip addr add 10.78.0.2/24 dev eth1
	ip link set eth1 up
	far sh -c 'ip addr add 10.78.0.1/24 dev far1 && ip link set far1 up'
}

has_tcp_listener() {
	[[ $(far ss -Htl) ]]
}

# ucx_sends PERFTEST: 40 MiB from here to the far host, which both have two devices.
# Prints how many MiB each device here sent.
ucx_sends() {
	local nics=(--nic eth0 --nic eth1) first second server status=0
	local -x UCX_TLS=rc

	first=$(bytes_sent urcm0 "${nics[@]}") second=$(bytes_sent urcm1 "${nics[@]}")
	far timeout 60 "${run[@]}" --nic far --nic far1 "$1" >&2 &
	server=$!
	eventually has_tcp_listener
	timeout 60 "${run[@]}" "${nics[@]}" "$1" 10.78.0.1 -t tag_bw -s $((4 << 20)) -n 10 -w 0 >&2 || status=$?
	wait $server && ((status == 0)) || return
	echo "MiB sent: $((($(bytes_sent urcm0 "${nics[@]}") - first) >> 20)) and $((($(bytes_sent urcm1 "${nics[@]}") - second) >> 20))"
}

# check_two_nics PERFTEST. This leaves eth0 unable to reach the far host.
check_two_nics() {
	add_second_link
	check "UCX uses two NICs at once" ends 0 'MiB sent: [12][0-9] and [12][0-9]' ucx_sends "$1"
	far sh -c 'ip addr flush dev far && ip addr add 10.99.0.1/24 dev far'
	check "UCX uses the second alone when only that reaches the peer" ends 0 'MiB sent: 0 and [45][0-9]' ucx_sends "$1"
}
