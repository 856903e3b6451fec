#!/bin/bash
# rdma-core's own tests, as Debian ships them. A skip looks green, so the counts are checked too.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
theirs=/usr/share/doc/rdma-core/tests
[[ -f $theirs/run_tests.py ]] || skip "$theirs is missing; install python3-pyverbs, with its documentation"
enter_namespace

cp -r $theirs "$work/tests"
cd "$work/tests"
gunzip --quiet ./*.gz
rm test_{mlx5,efa,cuda}*.py

run_all() {
	"${run[@]}" /usr/bin/python3 run_tests.py -v >"$work/said" 2>&1 || ! tail -n 60 "$work/said"
}

# passes PATTERN AT_LEAST: a test that prints has its verdict on the next line.
passes() {
	local count

	count=$(grep -cE "$1ok$" "$work/said")
	echo "$count passed"
	((count >= $2))
}

for link in auto udp; do
	URCM_LINK=$link check "no failure or error, URCM_LINK=$link" run_all
	check "all 10 rdmacm tests pass" passes '^test_rdmacm.* ' 10
	check "at least 140 pass" passes '(^| )' 140
done
finish
