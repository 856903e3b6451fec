# shellcheck shell=bash
# For the tests of MPI and UCX, which run under urcm hosts --networks 2 2. Follows hosts/common.sh.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TMPDIR=${work:?}

# Open MPI leaves UCX out unless it sees a Mellanox device, or is told to take any.
through_ucx=(--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x 'UCX_TLS=rc,self')
through_libfabric=(--mca pml cm --mca mtl ofi -x 'FI_PROVIDER=verbs;ofi_rxm')

# mpi_passes MPIRUN ARGUMENT...
mpi_passes() {
	ends 0 '4 ranks passed' timeout -k 2 90 "$1" -n 4 --bind-to none --mca mpi_yield_when_idle 1 "${@:2}"
}

# check_mpi MPIRUN PROGRAM. Each rank sends 1 MiB to each of the other three, twice.
check_mpi() {
	local place due=$((24 << 20))
	local -x URCM_NIC=eth0

	for place in host1:4 host1:2,host2:2; do
		check "through UCX, on $place" sends_at_least $due \
			mpi_passes "$1" --host $place "${through_ucx[@]}" "$2" one-sided
		check "through libfabric, on $place" sends_at_least $due \
			mpi_passes "$1" --host $place "${through_libfabric[@]}" "$2"
		due=$((due / 2))
	done
	check "with urcm on as its remote shell" ends 0 '^host2$' env -u OMPI_MCA_plm_rsh_agent \
		-u PRTE_MCA_plm_ssh_agent timeout -k 2 90 "$1" --mca plm_rsh_agent 'urcm on' --host host2 uname -n
}

has_tcp_listener() {
	[[ $(urcm on host2 ss -Htl) ]]
}

# ucx_pair PERFTEST OPTION...: with its server on host2.
ucx_pair() {
	local server status=0
	local -x UCX_TLS=rc

	urcm on host2 timeout 60 "$1" &
	server=$!
	eventually has_tcp_listener
	timeout 60 "$1" host2-eth1 "${@:2}" || status=$?
	wait $server && ((status == 0))
}

# ucx_sends PERFTEST: 40 MiB to host2. Prints how many MiB each device here sent.
ucx_sends() {
	local first second

	first=$(bytes_sent urcm0) second=$(bytes_sent urcm1)
	ucx_pair "$1" -t tag_bw -s $((4 << 20)) -n 10 -w 0 || return
	echo "MiB sent: $((($(bytes_sent urcm0) - first) >> 20)) and $((($(bytes_sent urcm1) - second) >> 20))"
}

# check_two_nics PERFTEST. This leaves eth0 unable to reach host2.
check_two_nics() {
	check "UCX uses two NICs at once" ends 0 'MiB sent: [12][0-9] and [12][0-9]' ucx_sends "$1"
	urcm on host2 sh -c 'ip addr flush dev eth0 && ip addr add 10.99.0.1/24 dev eth0'
	check "UCX uses the second alone when only that reaches the peer" ends 0 'MiB sent: 0 and [45][0-9]' ucx_sends "$1"
}
