#!/bin/bash
# usage: counts.sh [--record]
# No step of bench/repeat may take over 5% more instructions or system calls than bench/counts.txt
# says. "make record-counts" writes that file again.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
need valgrind
record=$srcdir/bench/counts.txt
repetitions=200

this_build() {
	local flags

	flags=$(sed -nE 's/^(CFLAGS|NO_ASSERTIONS|TUNING) =//p' Makefile | xargs)
	echo "$($CC -dumpmachine), compiler $($CC -dumpversion), $(getconf GNU_LIBC_VERSION), $flags"
}

# count STEP: print its instructions, or 0 where they vary, and its system calls.
count() {
	local instructions calls

	"${run[@]}" valgrind --quiet --tool=callgrind --fair-sched=yes --collect-systime=yes \
		--dump-before=counted --dump-after=counted \
		--callgrind-out-file="$work/profile" bench/repeat "$1" $repetitions || return
	read -r _ instructions calls _ < <(grep '^totals:' "$work/profile.2")
	((instructions > 0)) || return
	[[ $1 != client ]] || instructions=0
	echo $(((instructions + repetitions / 2) / repetitions)) \
		$(((calls + repetitions / 2) / repetitions))
}

# stays_within STEP INSTRUCTIONS SYSTEM_CALLS
stays_within() {
	local instructions calls

	read -r instructions calls < <(count "$1") || return
	echo "$instructions instructions and $calls system calls, where the record has $2 and $3"
	((instructions * 100 <= $2 * 105 && calls * 100 <= $3 * 105))
}

[[ -z ${SANITIZER_RUNTIME:-} ]] || skip "a sanitizer changes the counts"
if [[ ${1:-} == --record ]]; then
	printf '# %s\n# step, instructions, system calls\n' "$(this_build)" >"$work/record"
	for step in send long-send connection client; do
		counts=$(count $step)
		echo "$step $counts" >>"$work/record"
	done
	tee "$record" <"$work/record"
	exit
fi

read -r _ recorded_build <"$record"
[[ $recorded_build == "$(this_build)" ]] ||
	skip "the counts hold for '$recorded_build', and this build is '$(this_build)'"
while read -r step instructions calls; do
	check "one $step" stays_within "$step" "$instructions" "$calls"
done < <(grep -v '^#' "$record")
finish
