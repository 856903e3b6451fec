#!/bin/bash
# The libraries that urcm depends on neither get the program's functions, nor give it theirs.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
enter_namespace
neighbours=$srcdir/tests/guest/neighbours
names='(event|evutil|mnl|libdeflate)_'

file_of() {
	realpath "$($CC -print-file-name="$1")"
}

soname_of() {
	objdump -p "$(file_of "$1")" | awk '$1 == "SONAME" { print $2 }'
}

# impostors LIBRARY...: the source of a function that crashes, for each function of the libraries.
impostors() {
	local library

	for library; do
		nm -D --defined-only "$(file_of "$library")"
	done | awk '$2 == "T" { sub(/@.*/, ""); print "void " $3 "(void) { __builtin_trap(); }" }' | sort -u
}

# build NAME SOURCE FLAG...: linked as a program for real hardware would be.
build() {
	$CC -g -gdwarf-4 -pthread -D_GNU_SOURCE -I"$srcdir/include" -o "$work/$1" "$2" -Wl,--no-as-needed \
		"${@:3}" lib/real/.libs/librdmacm.so -libverbs -ldl
}

# shared_library NAME FLAG...: from the source on standard input.
shared_library() {
	$CC -w -shared -fPIC -x c - -x none -o "$work/$1" "${@:2}"
}

is_aloof() {
	! { objdump -p "$1" | grep -E 'NEEDED.*lib(event|mnl|deflate|dw)' || nm -D "$1" | grep -E " $names"; }
}

for library in lib/{,real/,real-user/}.libs/librdmacm.so lib/.libs/lib{rspreload,urcm-paths}.so; do
	check "$library neither links nor names a dependency" is_aloof "$library"
done

# A program with every name of our dependencies. By UDP it makes us call all three.
talker=$srcdir/tests/checkers/program.c
impostors libevent_core.so libmnl.so libdeflate.so >"$work/impostors.c"
shared_library libimpostors.so <"$work/impostors.c"
shared_library libmiddle.so -Wl,--no-as-needed "$work/libimpostors.so" </dev/null
build exports "$talker" -rdynamic "$work/impostors.c"
build indirect "$talker" "$work/libmiddle.so"

talks() {
	URCM_LINK=udp ends 0 '^$' timeout 120 "${run[@]}" "$@" 127.0.0.1
}

check "a program that has those names itself" talks "$work/exports"
check "one that gets them through another library" talks "$work/indirect"
check "the same under --sockets" talks --sockets "$work/indirect"

shared_library plugin.so <<'C'
int event_add(void *event, void *timeout) { return 42; }
int gets_its_own(void) { return event_add(0, 0) == 42; }
C
build plugin_host "$neighbours/plugin_host.c"
check "a plugin is given none of their names" "${run[@]}" "$work/plugin_host" "$work/plugin.so" \
	event_base_new mnl_socket_open2 libdeflate_crc32 "$(soname_of libevent_core.so)" libmnl.so.0 libdeflate.so.0

build shared "$neighbours/libevent_user.c" -levent_core
check "a program's shared libevent is its own" "${run[@]}" "$work/shared"
if [[ -e $(file_of libevent_core.a) ]]; then
	build static "$neighbours/libevent_user.c" "$(file_of libevent_core.a)"
	check "and so is its static one" "${run[@]}" "$work/static"
	strip "$work/static"
	check "attaching to a libevent without names is refused" ends 1 'not supported' "${run[@]}" "$work/static"
else
	echo "skipped: a static libevent, because libevent_core.a is not installed"
fi

impostors libdw.so libelf.so.1 libz.so.1 | shared_library libdwarfs.so
build buggy "$srcdir/tests/strict/corpus/deregisters-twice.c" "$srcdir/tests/strict/rig.c" "$work/libdwarfs.so"
check "a report of --strict in a program that has the names of libdw and its dependencies" \
	ends 66 'deregisters-twice.c:[0-9]+' "${run[@]}" --strict "$work/buggy"

# Some distributions pack their libraries' relocations. This one has a table that needs several.
mkdir "$work/packed"
shared_library packed/libdeflate.so.0 -Wl,-z,pack-relative-relocs 2>/dev/null <<'C'
static char byte;
static char *volatile table[300] = { [0 ... 99] = &byte, [101] = &byte, [299] = &byte };
unsigned libdeflate_crc32(void)
{
	for (int i = 0; i < 300; i++)
		if (table[i] != (i < 100 || i == 101 || i == 299 ? &byte : 0))
			__builtin_trap();
	return 1;
}
C
check "a dependency with packed relocations" talks env LD_LIBRARY_PATH="$work/packed" "$work/indirect"
mkdir "$work/textrel"
shared_library textrel/libdeflate.so.0 -Wl,-z,notext 2>/dev/null <<<'__asm__(".text; here: .dc.a here");'
check "a dependency with text relocations is named" \
	ends 127 'cannot load libdeflate.*text relocations' "${run[@]}" env LD_LIBRARY_PATH="$work/textrel" "$work/shared"
mkdir "$work/empty"
shared_library empty/libmnl.so.0 </dev/null
check "a dependency that lacks a function is named" \
	ends 127 'cannot find .*libmnl.*mnl_' "${run[@]}" env LD_LIBRARY_PATH="$work/empty" "$work/shared"

# The rest need a library that has no sanitizer of its own.
if [[ -z ${SANITIZER_RUNTIME:-} ]]; then
	build loaded "$neighbours/libevent_user.c" "-DLIBRARY=\"$(soname_of libevent_core.so)\"" "$work/libimpostors.so"
	check "a libevent that the program has loaded, behind others of those names" "${run[@]}" "$work/loaded"

	$CC -pthread -I"$srcdir/include" -o "$work/linked" "$talker" -Wl,--no-as-needed "$work/libimpostors.so" \
		lib/.libs/librdmacm.so -libverbs "-Wl,-rpath,$PWD/lib/.libs"
	check "a program that is linked with urcm" env URCM_LINK=udp "$work/linked" 127.0.0.1
	build sanitized "$talker" -fsanitize=address "$work/libimpostors.so"
	check "under AddressSanitizer" talks env ASAN_OPTIONS=verify_asan_link_order=0 "$work/sanitized"
else
	echo "skipped: programs that bring a sanitizer, because the library has one"
fi
finish
