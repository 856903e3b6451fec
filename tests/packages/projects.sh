# shellcheck shell=bash
# A user's project, which finds the installed urcm from CMake, Meson and make.

copy_project() {
	cp -r "${srcdir:?}/tests/packages/project" "${work:?}"
	cp "$srcdir"/examples/{datagram.c,example.h} "$work/project"
}

with_cmake() {
	cmake -S "$work/project" -B "$work/cmake" && cmake --build "$work/cmake" &&
		ends 0 '0 tests failed out of 4' env -C "$work/cmake" ctest --output-on-failure
}

with_meson() {
	meson setup "$work/meson" "$work/project" && meson test -C "$work/meson" --print-errorlogs
}

check_projects() {
	check CMake with_cmake
	check Meson with_meson
	check make ends 0 'received: a datagram' make -C "$work/project" test
}
