#!/bin/bash
# Our headers and exports against those of the librdmacm that is installed.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"

describe=$srcdir/tests/abi/describe
ours=lib/.libs/librdmacm.so.1
theirs=$($CC -print-file-name=librdmacm.so)
[[ -f $theirs ]] || skip "librdmacm-dev is not installed"

same_headers() {
	"$describe" names /usr/include | sort -u >"$work/names"
	grep -qx 'member rdma_cm_event param.ud' "$work/names" && grep -qx 'function rdma_get_recv_comp' "$work/names" &&
		grep -qx 'value RDMA_CM_EVENT_TIMEWAIT_EXIT' "$work/names" || return
	sed -i '/^function repoll_/d' "$work/names" # RDMACM_1.5
	"$describe" values /usr/include "$work/names" >"$work/theirs"
	"$describe" values "$srcdir/include" "$work/names" >"$work/ours"
	grep -q '^type .*struct rdma_conn_param' "$work/ours" && diff "$work/theirs" "$work/ours"
}

exports() {
	nm -D --defined-only "$1" | awk '$2 == "T" { print $3 }' | sort
}

# Debian 12 has no RDMACM_1.4 to compare with.
same_versions() {
	{
		exports "$theirs" | grep -E '^(rdma_|rpoll@)'
		printf '%s@@RDMACM_1.4\n' rdma_query_addrinfo rdma_resolve_addrinfo rdma_write_cm_event
	} | sort -u | diff - <(exports "$1" | grep -vE "$2")
}

# Those of IBVERBS_1.15 to 1.18, which Debian 12 does not have.
newer_verbs='_dmah$|_reg_mr_ex$|_dmabuf_fd$|_port_speed$|_buf$|_buf_mr$|_comp_cntr'

# Each is then bound to whichever version a program asks for.
only_real_verbs() {
	! comm -23 <(exports $ours | grep ibv_ | grep -vE "$newer_verbs") \
		<(exports "$($CC -print-file-name=libibverbs.so)" | sed 's/@.*//' | sort -u) | grep .
}

alone() {
	echo "#include <$1>" | $CC -I "$srcdir/include" -std=c99 -D_DEFAULT_SOURCE -Wall -Wextra -Werror -fsyntax-only -x c -
}

check "every layout, constant and prototype is that of librdmacm" same_headers
check "each rdma_* call has its upstream version, and nothing else is exported" same_versions $ours '^_?ibv_[a-z0-9_]*$'
check "the library for real devices exports those alone" same_versions lib/real/.libs/librdmacm.so.1 '^$'
check "the ibv_* exports are those of libibverbs, without a version" only_real_verbs
for header in "$srcdir"/include/*/*.h; do
	check "$header stands alone" alone "${header#"$srcdir/include/"}"
done
finish
