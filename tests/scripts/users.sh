#!/bin/sh
PATH=$PATH:/usr/sbin:/sbin
if ! unshare --net true 2>/dev/null; then
	echo "skipped: only root can act as several users"
	exit 77
fi
URCM_LOG=off exec unshare --net sh -c 'ip link set lo up && exec tests/check-users'
