ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/lib -include compat/compat.h \
	$(NO_ASSERTIONS) $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WARNINGS) $(WERROR) $(SANITIZE) $(TUNING)
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-unused-parameter -Wno-missing-field-initializers

# Headers and library go in directories of their own, and so never shadow the system's librdmacm.
rdmaincludedir = $(pkgincludedir)/rdma
rdmainclude_HEADERS = include/rdma/ib.h include/rdma/rdma_cma.h include/rdma/rdma_verbs.h \
	include/rdma/rsocket.h include/rdma/urcm.h
infinibandincludedir = $(pkgincludedir)/infiniband
infinibandinclude_HEADERS = include/infiniband/ib.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = urcm.pc
replacementdir = $(pkglibdir)/pkgconfig
replacement_DATA = librdmacm.pc

noinst_LTLIBRARIES = lib/libcore.la lib/libapi.la lib/libsoft.la lib/libuser.la lib/libdevice.la
pkglib_LTLIBRARIES = lib/librdmacm.la lib/librspreload.la lib/liburcm-paths.la
verbslibdir = $(pkglibdir)/verbs
verbslib_LTLIBRARIES = lib/verbs/libibverbs.la
reallibdir = $(pkglibdir)/real
reallib_LTLIBRARIES = lib/real/librdmacm.la

lib_libcore_la_SOURCES = \
	lib/base/acks.c lib/base/acks.h \
	lib/base/calls.c lib/base/calls.h \
	lib/base/checkers.c lib/base/checkers.h \
	lib/base/clock.h \
	lib/base/copy.c lib/base/copy.h \
	lib/base/descriptor.c lib/base/descriptor.h \
	lib/base/fd_passing.c lib/base/fd_passing.h \
	lib/base/fence.c lib/base/fence.h \
	lib/base/fork.c lib/base/fork.h \
	lib/base/hint.h \
	lib/base/items.c lib/base/items.h \
	lib/base/list.h \
	lib/base/lock.c lib/base/lock.h \
	lib/base/log.c lib/base/log.h \
	lib/base/mutex.c lib/base/mutex.h \
	lib/base/postpone.c lib/base/postpone.h \
	lib/base/random.c lib/base/random.h \
	lib/base/reason.c lib/base/reason.h \
	lib/base/reserve.c lib/base/reserve.h \
	lib/base/setting.c lib/base/setting.h \
	lib/base/signals.c lib/base/signals.h \
	lib/base/spin.h \
	lib/base/sys.h \
	lib/base/table.c lib/base/table.h \
	lib/base/thread.c lib/base/thread.h \
	lib/base/timer.c lib/base/timer.h \
	lib/base/util.h \
	lib/wire/address.c lib/wire/address.h \
	lib/wire/bytes.h \
	lib/wire/gid.h \
	lib/wire/grh.c lib/wire/grh.h \
	lib/wire/mad.c lib/wire/mad.h \
	lib/wire/packet.c lib/wire/packet.h \
	lib/wire/path.h \
	lib/wire/path_record.h \
	lib/wire/service.c lib/wire/service.h

include lib/strict/strict.am
include lib/api/api.am
include lib/rsocket/rsocket.am
include lib/device.am
include lib/backend/user/user.am

lib_librdmacm_la_SOURCES =
# Needing libibverbs would load the system's copy ahead of a newer one that the program brings.
lib_librdmacm_la_LIBADD = lib/libapi.la lib/libuser.la lib/libdevice.la lib/libsoft.la \
	lib/libcore.la
lib_librdmacm_la_LDFLAGS = $(LIBRARY_FLAGS)
EXTRA_lib_librdmacm_la_DEPENDENCIES = lib/librdmacm.map

# Our own ibv_* calls must reach our own device, and our thread must outlive a dlclose.
LIBRARY_FLAGS = -version-info 1:0:0 -Wl,--version-script=$(srcdir)/lib/librdmacm.map \
	-Wl,-Bsymbolic-functions -Wl,-z,nodelete

# These name librdmacm only by its SONAME, and so use whichever is loaded ahead of them.
MODULE_FLAGS = -module -avoid-version -Wl,-z,nodelete
LINK_BY_SONAME = -Wl,lib/.libs/librdmacm.so
noinst_HEADERS = lib/preload/replace.h

# The examples and the tests run straight from the build tree, without libtool's wrapper scripts.
LDADD = lib/librdmacm.la $(VERBS_LIBS)

# A program that is linked with the software device's library gets ibv_* references without a
# version, and on a real device those bind to libibverbs' oldest ABI. So a program for both kinds is
# linked with the library that has no ibv_* calls, and finds the other by its SONAME when it runs.
# The linker then ignores LDADD's library, which has the same SONAME but orders the build.
LINK_FOR_ANY_DEVICE = -no-install -Wl,--push-state,--no-as-needed,lib/real/.libs/librdmacm.so,--pop-state
EXTRA_lib_librdmacm_la_DEPENDENCIES += lib/real/librdmacm.la

# urcm.pc does the same. Build systems add a library's directory to the run path, so the directory
# for linking holds no librdmacm.so.1.
install-exec-hook:
	rm -f '$(DESTDIR)$(pkglibdir)/librdmacm.so'
	$(MKDIR_P) '$(DESTDIR)$(pkglibdir)/link'
	ln -sf ../real/librdmacm.so.1 '$(DESTDIR)$(pkglibdir)/link/librdmacm.so'

uninstall-hook:
	rm -f '$(DESTDIR)$(pkglibdir)/link/librdmacm.so'

# They are laid out as in this tree, so that their links work.
dist_doc_DATA = LICENSE NEWS README.md
pagesdir = $(docdir)/docs
pages_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.svg)

EXTRA_DIST = docs lib/librdmacm.map lib/preload/verbs/shim.map

EXTRA_PROGRAMS =
CLEANFILES = $(EXTRA_PROGRAMS)
include lib/compat/compat.am
include lib/backend/kernel/kernel.am
include lib/preload/preload.am
include lib/preload/sockets/sockets.am
include lib/isolation/isolation.am
include examples/examples.am
include man/man.am
include tools/tools.am
include packaging/packaging.am
include tests/tests.am
include bench/bench.am
