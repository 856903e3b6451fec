#!/bin/bash
# Programs that load libibverbs or librdmacm themselves, and harnesses that set LD_PRELOAD.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
enter_namespace
verbs=$(realpath "$($CC -print-file-name=libibverbs.so)")

# load VERBS CM: uses the first through dlvsym and dlsym, on a device from each.
cat >"$work/load.c" <<'C'
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
int main(int argc, char **argv)
{
	void *verbs = dlopen(argv[1], RTLD_NOW), *cm = verbs ? dlopen(argv[2], RTLD_NOW) : NULL;

	if (!cm)
		return puts(dlerror()) >= 0;
	__typeof__(ibv_get_device_list) *list = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
	__typeof__(ibv_wc_status_str) *words = dlvsym(verbs, "ibv_wc_status_str", "IBVERBS_1.1");
	__typeof__(ibv_alloc_pd) *alloc_pd = dlsym(verbs, "ibv_alloc_pd");
	struct ibv_context **(*cm_devices)(int *) = dlsym(cm, "rdma_get_devices");

	return printf("%s %s %s\n", list(NULL)[0]->name, words(IBV_WC_SUCCESS),
		      alloc_pd(cm_devices(NULL)[0])->context->device->name) < 0;
}
C
$CC -D_GNU_SOURCE "$work/load.c" -o "$work/load" -ldl

mkdir "$work/own"
cp "$verbs" "$work/own/libibverbs.so.1"
cp "$verbs" "$work/own/libibverbs-0a1b2c3d.so.1.14"
ln -s libibverbs.so.1 "$work/own/libibverbs.so"
echo 'int plugin;' | $CC -shared -fPIC -x c - -o "$work/own/libplugin.so"
$CC -D_GNU_SOURCE "$work/load.c" -o "$work/load-rpath" -ldl "-Wl,-rpath,$work/own,--disable-new-dtags"
$CC -x c - -o "$work/load-any" -ldl "-Wl,-rpath,$work/own,--enable-new-dtags" <<'C'
#include <dlfcn.h>
int main(int argc, char **argv) { return !dlopen(argv[1], RTLD_NOW | (argc > 2 ? RTLD_NOLOAD : 0)); }
C

finds_device() {
	ends 0 '^urcm0 success urcm0$' "${run[@]}" "$@"
}

loads_own_copy() {
	"${run[@]}" env LD_DEBUG=files "$work/load-any" libibverbs.so.1 2>"$work/said" &&
		diff <(sed -n 's/.*calling init: \(.*libibverbs.so.1\)$/\1/p' "$work/said") <(echo "$work/own/libibverbs.so.1")
}

for name in libibverbs.so libibverbs.so.1 "$verbs" "$work/own/libibverbs-0a1b2c3d.so.1.14"; do
	check "dlopen of $name" finds_device "$work/load" "$name" librdmacm.so.1
done
for name in libibverbs.so libibverbs.so.1; do
	check "dlopen of $name, past a DT_RPATH" finds_device "$work/load-rpath" $name librdmacm.so.1
done
check "dlopen of librdmacm by another name" finds_device "$work/load" libibverbs.so.1 librdmacm.so
check "dlopen as NCCL is told to" finds_device sh -c "$work/load \$NCCL_IBVERBS_LIB librdmacm.so.1"
check "dlopen with LD_LIBRARY_PATH cleared" finds_device env -u LD_LIBRARY_PATH "$work/load" libibverbs.so librdmacm.so.1
check "a file that is missing" ends 1 "$work/libibverbs.so.1: cannot open" "${run[@]}" "$work/load" "$work/libibverbs.so.1"
check "libibverbs is not loaded unasked" ends 1 '^$' "${run[@]}" "$work/load-any" libibverbs.so.1 noload

# A sanitizer's own dlopen comes first, and hides the caller from ours and from the real one.
if [[ -z ${SANITIZER_RUNTIME:-} ]]; then
	check "other libraries are still found by the caller's RUNPATH" "${run[@]}" "$work/load-any" libplugin.so
	check "the program's own libibverbs is the one that is loaded" loads_own_copy
	check "a harness that adds to LD_PRELOAD" finds_device \
		sh -c "LD_PRELOAD=\"$work/own/libplugin.so \$LD_PRELOAD\" $work/load libibverbs.so.1 librdmacm.so.1"
	check "a harness that replaces LD_PRELOAD, and uses urcm run again" finds_device \
		env LD_PRELOAD="$work/own/libplugin.so" "${run[@]}" "$work/load" libibverbs.so.1 librdmacm.so.1
else
	echo "skipped: finding libraries by their caller, which a sanitizer's dlopen hides"
fi
finish
