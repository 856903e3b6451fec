#!/bin/bash
# Where the findings of --strict go: suppressions, log files, the summary, --report and a debugger.
# shellcheck source=tests/scripts/common.sh
# shellcheck disable=SC2016
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
# shellcheck source=tests/strict/common.sh
. "$srcdir/tests/strict/common.sh"
need jq

build "$srcdir/tests/supervisor/bugs.c"
flags=(-g -D_GNU_SOURCE -I "$srcdir/include")
$CC "${flags[@]}" -shared -fPIC "$srcdir/tests/strict/rig.c" lib/real/.libs/librdmacm.so -libverbs -o "$work/librig.so"
$CC "${flags[@]}" "$srcdir/tests/supervisor/bugs.c" "$work/librig.so" -libverbs -o "$work/bugs-with-library"
cd "$work"
mkdir tmp logs
export TMPDIR=$work/tmp
strict=("${run[@]}" --strict)

check "the summary names each bug, whatever became of standard error" \
	ends 66 $'^urcm: --strict has reported 2 bugs\n  use-after-destroy in process [0-9]+ .bugs., at [^ ]*bugs.c:6: the MR.*bugs.c:16: the CQ' \
	"${strict[@]}" --report report sh -c './bugs >/dev/null 2>&1; true'
check "the report has them too" jq -e '.status == 66 and .command[0] == "sh" and .totals.bugs == 2 and .timed_out == false and
	(.findings | map([.kind, .check]) == [["bug", "use-after-destroy"], ["bug", "use-after-destroy"], ["warning", "leak"]]) and
	(.findings[0].backtraces | map(.heading) == ["used at", "destroyed at", "created at"]) and
	(.findings[0].backtraces[0].frames | map(.function) == ["deregister_again", "main"] and .[0].line == 6)' report
check "a clean run replaces the report" "${run[@]}" --report report true $'"\n\xff'
check "in which any text is JSON" jq -e '.status == 0 and .findings == [] and .command[1] == "\"\n\ufffd"' report
check "a report that cannot be made stops the run" ends 125 '^urcm: cannot write the report[^!]*$' "${run[@]}" --report none/report echo !
check "one that cannot be written fails it" ends 125 'No space' "${run[@]}" --report /dev/full true
check "a program is not taken for the report's file" ends 2 'would overwrite' "${run[@]}" --report bugs true
check "an enclosing run names the bugs too" ends 66 'reported 2 bugs.*the MR' \
	"${strict[@]}" sh -c '"$0" run --device soft --strict ./bugs >/dev/null 2>&1; true' "$urcm"

# suppressed_by LINES STATUS PATTERN [PROGRAM]
suppressed_by() {
	printf '%b' "$1" >suppressions
	ends "$2" "$3" "${strict[@]}" --suppressions suppressions sh -c 'cd logs && LD_PRELOAD=$LD_PRELOAD:libstdc++.so.6 "$0"' "${4:-../bugs}"
}

check "a suppression by function" suppressed_by 'use-after-destroy:deregister' 66 'reported 1 bug.*the CQ'
check "by a function of a later backtrace" suppressed_by 'use-after-destroy:^open_device$' 66 'reported 1 bug.*the CQ'
check "by source file, as people type it" suppressed_by \
	'\xef\xbb\xbf# ours\r\n\r\n Use-After-Destroy : supervisor/b*s.c \r\nleak:^rig.c$\r\n' 0 '^went on$'
check "by a C++ name" suppressed_by 'use-after-destroy:^Queue::close()$' 66 'reported 1 bug.*the MR'
check "by library" suppressed_by 'use-after-destroy:^librig.so$' 66 'reported 1 bug.*the CQ' ../bugs-with-library
check "by program" suppressed_by 'use-after-destroy:^bugs$\n' 0 '^[^E]*warning: leak'
check "those of other places and checks do nothing" suppressed_by \
	'use-after-destroy:^again\nuse-after-destroy:deregister$\nuse-after-destroy:d?register\ncq-overflow:*\nlate-send:main\n' 66 'reported 2 bugs'
check "each wrong line is named" suppressed_by 'leak:a\nleaks:b\n\nmain\nleak: \n' 2 \
	"suppressions:2: in 'leaks:b': no check.*:4: .*CHECK:PATTERN.*:5: .*after the colon"
check "the library skips those of the variable's file" ends 66 'suppressions:2: .*reported 2 bugs' \
	env URCM_SUPPRESSIONS=suppressions "${strict[@]}" ./bugs
check "a missing file" ends 2 'cannot read the suppressions in none: No such file' "${strict[@]}" --suppressions none true

writes_a_log_for_each_process() {
	ends 66 $'^went on\nwent on\nurcm: --strict has reported 4 bugs' "${strict[@]}" --log-file logs/urcm sh -c 'cd tmp && ../bugs; ../bugs' &&
		[[ $(grep -c ERROR logs/urcm.* | grep -cE '^logs/urcm\.[0-9]+:2$') == 2 ]]
}

check "log files" writes_a_log_for_each_process
check "in no directory" ends 125 'cannot write log files in .*/none' "${run[@]}" --log-file none/urcm true
check "a log that fails falls back to standard error" ends 66 'cannot write to the log file.*ERROR' \
	env URCM_LOG_FILE=none/urcm "${strict[@]}" ./bugs

halts() {
	ends 66 'ERROR.*the MR.*reported 1 bug' timeout 60 "$@" sh -c './bugs; exec sleep 600' && ! grep 'went on' said
}

check "--halt-on-error ends the whole run" halts "${run[@]}" --halt-on-error
check "so does its variable" halts env URCM_HALT_ON_ERROR=1 "${strict[@]}"
if command -v gdb >/dev/null && [[ -z ${SANITIZER_RUNTIME:-} ]]; then
	check "a debugger stops at a report" ends 66 'Breakpoint 1[.,].* urcm_on_report .* in deregister_again ' \
		"${strict[@]}" gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break urcm_on_report' -ex run -ex backtrace ./bugs
else
	echo "skipped: the breakpoint, which needs gdb and no sanitizer"
fi

has_tally() {
	compgen -G 'tmp/urcm-tally-*/*'
}

removes_only_stale_tallies() {
	start_until started "${strict[@]}" sh -c 'echo started; exec sleep 600' &&
		"${run[@]}" true && has_tally && kill -KILL "$pid" && ! wait "$pid" && has_tally &&
		"${run[@]}" true && ! compgen -G 'tmp/urcm-tally-*'
}

check "a killed run's tally is removed by the next" removes_only_stale_tallies
finish
