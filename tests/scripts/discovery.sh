#!/bin/bash
# What programs find that look for the device by its files.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
enter_namespace
PATH=$PATH:/usr/sbin
export TMPDIR=$work
port=/sys/class/infiniband/urcm0/ports/1
infiniband=("${run[@]}" --adapter infiniband)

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
	local -x TMPDIR=$work/shared

	mkdir "$TMPDIR" && mkdir -m 777 "$TMPDIR/urcm-$EUID-0" &&
		"${run[@]}" sh -c "readlink /proc/self/fd/0 <$port/state" | grep "/urcm-$EUID-1/"
}

# in_new_tmpdir COMMAND...: the command must succeed, and leave its TMPDIR empty.
in_new_tmpdir() {
	local -x TMPDIR

	TMPDIR=$(mktemp -d -p "$work")
	"$@" && ! find "$TMPDIR" -mindepth 1 | grep .
}

read_at_once() {
	seq 40 | xargs -P 8 -I {} "${run[@]}" cat $port/state | grep -c ACTIVE | grep -x 40
}

# Another process comes and goes while the first is in its tree, and again after that was killed.
sweep_after_kill() {
	start_until ready "${run[@]}" sh -c "cd $port && echo ready && exec sleep 100" &&
		"${run[@]}" cat $port/state && grep ACTIVE "/proc/$pid/cwd/state" &&
		stop "$pid" && "${run[@]}" cat $port/state
}

sweep_old_counters() {
	"${run[@]}" cat $port/counters/port_xmit_data && touch -c -d '2 days ago' "$TMPDIR"/*/counters-* &&
		"${run[@]}" unshare --net cat $port/state
}

writes_nothing_unasked() {
	mkdir "$work/empty" && TMPDIR=$work/empty "${run[@]}" cat /sys/class/infiniband_other "$0" 2>/dev/null
	rmdir "$work/empty"
}

# A shell that tests for the device keeps the threads and descriptors that it had.
stat_starts_nothing() {
	# shellcheck disable=SC2016 # the inner shell expands these
	"${run[@]}" bash -ec 'before=(/proc/$$/{task,fd}/*); [[ -d $0 && -e $0/state ]]
		after=(/proc/$$/{task,fd}/*); [[ ${after[*]} == "${before[*]}" ]]' $port
}

says_why_not() {
	grep 'set TMPDIR' <(TMPDIR=/proc "${run[@]}" cat $port/state 2>&1)
}

# The shell has read the files once before the address appears.
follows_addresses_while_running() {
	"${run[@]}" bash -ec "cat $port/gids/*; ip addr add 10.77.0.99/24 dev eth0
		until grep -q 0a4d:0063 $port/gids/*; do ((SECONDS < 60)); sleep 0.02; done
		ip addr del 10.77.0.99/24 dev eth0"
}

# Data is in units of 4 bytes. A ping carries its payload once each way, in two packets that are
# acknowledged. The server is still running when the counters are read.
counts_traffic() {
	local before after i files=("$port"/counters/port_{xmit,rcv}_{data,packets})

	read -rd '' -a before < <("${run[@]}" cat "${files[@]}")
	start_until . "$urcm" ping --device soft --server 10.77.0.2 &&
		"$urcm" ping --device soft --count 4 --interval 0 --bytes 100000 10.77.0.2 || return
	read -rd '' -a after < <("${run[@]}" cat "${files[@]}")
	kill "$pid"
	echo "from ${before[*]} to ${after[*]}"
	for i in 0 2; do
		(((after[i] - before[i]) * 4 / 100000 == 8)) || return
		((after[i + 1] - before[i + 1] >= 16 && after[i + 1] - before[i + 1] < 1000)) || return
	done
}

counts_errors() {
	prints 0 cat $port/counters/port_rcv_errors && start_until . "$urcm" ping --device soft --server 10.77.0.2 &&
		echo "this is not a packet of RoCE" >/dev/udp/10.77.0.2/4791 &&
		eventually prints 1 cat $port/counters/port_rcv_errors && stop "$pid"
}

agree_on_lid() {
	local lid

	lid=$(($("${infiniband[@]}" cat $port/lid)))
	((lid)) && ends 0 "port_lid:\s+${lid}[^0-9].*InfiniBand" "${infiniband[@]}" ibv_devinfo &&
		ends 0 "Base lid: ${lid}[^0-9].*InfiniBand" "${infiniband[@]}" ibstat &&
		ends 0 "subnet_prefix fe80:[0:]+ lid $lid sm_lid 1 " "${infiniband[@]}" rdma link
}

# rdma_says PATTERN ARGUMENT...: with two devices.
rdma_says() {
	ends 0 "$1" "${run[@]}" --nic rxe0=eth0 --nic lo rdma "${@:2}"
}

lists_in_full() {
	"${run[@]}" ls -lR /sys/class/infiniband /dev/infiniband 2>"$work/complaints" | grep ' rate$' &&
		diff /dev/null "$work/complaints"
}

slots=2
if [[ ${SANITIZER_RUNTIME:-} ]]; then
	echo "skipped: the empty slots of GLOB_DOOFFS, on which the sanitizer's own glob() crashes"
	slots=0
fi
# Prints the path that each of libc's ways to list a directory reports for the P_Key's file.
$CC -D_GNU_SOURCE -DSLOTS=$slots -x c - -o "$work/walk" <<'C'
#include <dirent.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int visit(const char *path, const struct stat *status, int type)
{
	return strstr(path, "pkeys/") && puts(path) < 0;
}
static int visit_at(const char *path, const struct stat *status, int type, struct FTW *at)
{
	return strstr(path, "pkeys/") && printf("%.*s%s\n", at->base, path, strcmp(path + at->base, "0") ? "?" : "0") < 0;
}
int main(void)
{
	glob_t found = { .gl_offs = SLOTS };
	struct dirent **names;

	/* The oldest version of realpath() refuses NULL. */
	if (!realpath("/", NULL) || glob("/dev/nul?", GLOB_DOOFFS, NULL, &found) ||
	    glob("/sys/class/infiniband/*/ports/*/pkeys/*", GLOB_DOOFFS | GLOB_APPEND, NULL, &found) ||
	    scandir("/sys/class/infiniband", &names, NULL, alphasort) != 3)
		return 1;
	printf("%s %s\n%s\n", found.gl_pathv[SLOTS], names[2]->d_name, found.gl_pathv[SLOTS + 1]);
	return ftw("/sys/class/infiniband", visit, 4) || nftw("/sys/class/infiniband/", visit_at, 4, FTW_PHYS);
}
C

check "the node" "${run[@]}" test -c /dev/infiniband/urcm0 -a -w /dev/infiniband/urcm0
check "the nodes that scripts wait for" "${run[@]}" test -c /dev/infiniband/uverbs0 -a -c /dev/infiniband/rdma_cm
check "a nested urcm is not misled by them" in_new_tmpdir ends 0 'software device, because an enclosing' "${run[@]}" "$urcm" doctor
check "the list of devices" prints urcm0 ls /sys/class/infiniband
check "the interface" prints eth0 ls /sys/class/infiniband/urcm0/device/net/
check "a GID" prints $'0000:0000:0000:0000:0000:ffff:0a4d:0002\nRoCE v2\neth0' cat $port/{gids,gid_attrs/types,gid_attrs/ndevs}/0
check "the P_Key" prints 0xffff cat $port/pkeys/0
check "the rate and the LIDs" prints $'100 Gb/sec (4X EDR)\n0x0\n0x0\n0' cat $port/{rate,lid,sm_lid,lid_mask_count}
check "the verbs class" prints $'urcm0\nurcm0' cat /sys/class/infiniband_verbs/{urcm0,uverbs0}/ibdev
check "glob, scandir, ftw and nftw" prints "/dev/null urcm0$(printf '\n%s' $port/pkeys/0{,,})" "$work/walk"
check "the counters" counts_traffic
check "the error counters" counts_errors
check "--explain is silent about our own queries" ends 0 '^4: ACTIVE$' "${run[@]}" --explain cat $port/state
check "chdir" prints '4: ACTIVE' sh -c "cd $port && cat state"
check "ls -l" lists_in_full
if command -v ibstat >/dev/null; then
	check ibstat ends 0 'State: Active.*Rate: 100.*Link layer: Ethernet' "${run[@]}" ibstat
	check "all agree on the LID" agree_on_lid
	check ibstatus ends 0 'ffff:0a4d:0002.*4: ACTIVE.*100 Gb/sec' "${run[@]}" ibstatus
else
	echo "skipped: ibstat and ibstatus, since infiniband-diags is not installed"
fi
check "InfiniBand's P_Keys, GID and interface" ends 0 '^0xffff.0x0001.0x0000.fe80:[^ ]*.IB/RoCE v1.eth0$' "${infiniband[@]}" \
	--pkeys 0xffff,1 sh -c "cd $port && cat pkeys/0 pkeys/1 pkeys/127 gids/* gid_attrs/*/* && ls ../../device/net"
check "RoCE's two GID types" prints $'IB/RoCE v1\nRoCE v2' --adapter roce cat $port/gid_attrs/types/{0,1}
check "rdma link" rdma_says '^link rxe0/1 state ACTIVE physical_state LINK_UP netdev eth0 .link urcm1/1 .* lo $' link
check "rdma link, of one port" rdma_says '^link urcm1/1 state ACTIVE physical_state LINK_UP netdev lo $' link show urcm1/1
check "rdma -d dev" rdma_says "^0: rxe0: node_type ca .*caps: .*1: urcm1: " -d dev
check "rdma -j, by its full path" ends 0 '"ifname":"urcm0","port":1,"state":"ACTIVE"' "${run[@]}" "$(command -v rdma)" link show -j
check "rdma has the GUID of sysfs" ends 0 "node_guid $("${run[@]}" cat $port/../../node_guid)" "${run[@]}" rdma dev
check "rdma link add, of a device that exists" rdma_says '^$' link add rxe0 type rxe netdev eth0
check "of one that does not" ends 0 'ask for it with urcm run --nic' "${run[@]}" --nic rxe0=eth0 sh -c '! rdma link add rxe0 type rxe netdev lo'
check "what rdma cannot show" ends 0 'urcm ls lists' "${run[@]}" sh -c '! rdma resource show qp'
check "--nic" ends 0 '^mlx5_0.urcm1.eth0.lo$' "${run[@]}" --nic mlx5_0=eth0 --nic lo \
	sh -c 'cd /sys/class/infiniband && ls && ls mlx5_0/device/net && ls urcm1/device/net'
check "--nic with no such interface" ends 2 'there is no interface eth9' "${run[@]}" --nic eth9 true
check "--nic with one name twice" ends 2 "at 'urcm0=far': an earlier device" "${run[@]}" --nic eth0 --nic urcm0=far true
check "--nic with no interface" ends 2 "at 'a=': expected the name" "${run[@]}" --nic a= true
check "an address that a running program gains" follows_addresses_while_running
check "an open directory is not used" shuns_open_directory
check "other addresses, other files" follows_addresses
check "nothing is written unasked" writes_nothing_unasked
check "readers leave nothing behind" in_new_tmpdir read_at_once
check "a tree stays as long as its process" in_new_tmpdir sweep_after_kill
check "counters that nobody uses are removed" in_new_tmpdir sweep_old_counters
check "a stat starts nothing" stat_starts_nothing
check "a directory that cannot be written" says_why_not
check "the doctor notices that" ends 1 'PROBLEM TMPDIR' env TMPDIR=/nonexistent "$urcm" doctor --device soft
for setting in URCM_ADAPTER=iwarp URCM_LIMIT=sge=0 URCM_PKEYS=0x8001 URCM_STRICT=no-such; do
	check "the doctor names $setting" ends 1 "PROBLEM setting +$setting is ignored: at " env "$setting" "$urcm" doctor --device soft
done
finish
