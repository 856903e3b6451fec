#!/bin/bash
# Our headers and exports against those of the librdmacm that is installed.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"

describe=$srcdir/tests/abi/describe
ours=lib/.libs/librdmacm.so.1
theirs=$($CC -print-file-name=librdmacm.so)
verbs=$($CC -print-file-name=libibverbs.so)
[[ -f $theirs ]] || skip "librdmacm-dev is not installed"

same_headers() {
	"$describe" names /usr/include | sort -u >"$work/names"
	grep -qx 'member rdma_cm_event param.ud' "$work/names" && grep -qx 'function rdma_get_recv_comp' "$work/names" &&
		grep -qx 'value RDMA_CM_EVENT_TIMEWAIT_EXIT' "$work/names" || return
	"$describe" values /usr/include "$work/names" >"$work/theirs"
	"$describe" values "$srcdir/include" "$work/names" >"$work/ours"
	grep -q '^type .*struct rdma_conn_param' "$work/ours" && diff "$work/theirs" "$work/ours"
}

exports() {
	nm -D --defined-only "$1" | awk '$2 == "T" { print $3 }' | sort
}

# Debian 12 has no RDMACM_1.4 or 1.5 to compare with.
same_versions() {
	{
		exports "$theirs"
		printf '%s@@RDMACM_1.4\n' rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event
		printf '%s@@RDMACM_1.5\n' repoll_create repoll_ctl repoll_wait
		printf 'urcm_%s@@URCM_1.0\n' attach_{comp,event}_channel describe_event detach get_cm_event_timeout
	} | sort -u | diff - <(exports "$1" | grep -vE "$2")
}

# Those of IBVERBS_1.15 to 1.18, which Debian 12 does not have either.
newer='_(dmah|reg_mr_ex|dmabuf_fd|port_speed|buf|buf_mr|comp_cntr|comp_cntr_caps)(@|$)'
# Those that take no object of a device, and so can be left to libibverbs.
objectless='_str(@|$)|_rate|_kern(@|$)|sysfs|fork_range|register_driver'

# The public calls of libibverbs, each with its default version.
verbs_of() {
	nm -D --defined-only "$1" | awk '$2 ~ /[Ti]/ { print $3 }' | grep -E '^_?ibv_' | grep -E "$2" |
		grep -vE "$newer|$objectless" | sort
}

# Without a version, ours are bound to whichever one a program asks for.
all_verbs() {
	diff <({ verbs_of "$verbs" @@IBVERBS_1 | sed 's/@.*//' && echo ibv_query_gid_type; } | sort) <(verbs_of $ours .)
}

shim_has_their_versions() {
	diff <(verbs_of "$verbs" @@IBVERBS_1) <(verbs_of lib/verbs/.libs/libibverbs.so .)
}

alone() {
	echo "#include <$1>" | $CC -I "$srcdir/include" -std=c99 -D_DEFAULT_SOURCE -Wall -Wextra -Werror -fsyntax-only -x c -
}

check "every layout, constant and prototype is that of librdmacm" same_headers
check "each call has its upstream version, and nothing else is exported" same_versions $ours '^_?ibv_[a-z0-9_]*$'
check "our own CM for real devices exports those alone" same_versions lib/real-user/.libs/librdmacm.so.1 '^$'
check "the library for real devices exports those alone" same_versions lib/real/.libs/librdmacm.so.1 '^$'
check "every verb that takes an object is ours, without a version" all_verbs
check "the shim has each under libibverbs' version" shim_has_their_versions
for header in "$srcdir"/include/*/*.h; do
	check "$header stands alone" alone "${header#"$srcdir/include/"}"
done
finish
