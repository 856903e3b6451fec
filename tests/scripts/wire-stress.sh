#!/bin/sh
set -e
export URCM_LINK=udp
"${srcdir:?}/tests/in-namespace" tests/check-wire-stress

# Several threads poll the one UDP socket, and each gets packets that are for the others.
for name in shards_keep_each_rc_connection_in_order shards_reach_one_another_within_a_process; do
	CK_RUN_CASE=$name "$srcdir/tests/in-namespace" tests/check-stress
done
