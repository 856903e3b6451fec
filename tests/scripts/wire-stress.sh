#!/bin/sh
set -e
export URCM_LINK=udp
"${srcdir:?}/tests/in-namespace" tests/check-wire-stress

# Several threads poll the one UDP socket, and each gets packets that are for the others.
for name in shards_keep_each_connection_in_order shards_do_not_let_a_disconnect_overtake_data; do
	CK_RUN_CASE=$name "$srcdir/tests/in-namespace" tests/check-stress
done
