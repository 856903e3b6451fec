AC_INIT([urcm], [0.1.0])
AC_CONFIG_SRCDIR([lib/librdmacm.map])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

# We rely on glibc's symbol versions, indirect functions and names for its own calls.
AC_MSG_CHECKING([for Linux with glibc 2.28 or later])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
#include <features.h>
#if !defined __linux__ || !defined __GLIBC__ || defined __UCLIBC__ || \
	__GLIBC__ * 1000 + __GLIBC_MINOR__ < 2028
#error unsupported
#endif]])], [AC_MSG_RESULT([yes])], [
	AC_MSG_RESULT([no])
	AC_MSG_ERROR([urcm needs Linux with glibc 2.28 or later; other C libraries, such as musl, are not supported])
])
# Before glibc 2.34 this is not in libc itself.
AC_SEARCH_LIBS([dlsym], [dl])

PKG_CHECK_MODULES([VERBS], [libibverbs])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([DEPS], [libibverbs libevent_core >= 2.1 libmnl libdeflate])
PKG_CHECK_MODULES([TOOL], [jansson >= 2.8 glib-2.0 >= 2.58])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AC_CHECK_HEADER([elfutils/libdwfl.h], [],
	[AC_MSG_ERROR([urcm needs the headers of libdw, from libdw-dev or elfutils-devel])])

# lib/isolation loads libevent by its SONAME, which differs between releases.
AC_MSG_CHECKING([for the SONAME of libevent])
given_libs=$LIBS
LIBS="$EVENT_LIBS $LIBS"
AC_LINK_IFELSE([AC_LANG_CALL([], [event_base_new])],
	[libevent_soname=$($OBJDUMP -p conftest$EXEEXT | sed -n 's/^ *NEEDED *\(libevent_core\)/\1/p')])
LIBS=$given_libs
AC_MSG_RESULT([${libevent_soname:-none}])
AS_IF([test -z "$libevent_soname"], [AC_MSG_ERROR([urcm needs libevent as a shared library])])
AC_DEFINE_UNQUOTED([LIBEVENT_SONAME], ["$libevent_soname"])

# libibverbs' own version is 1.ABI.RELEASE, and its ABI was 8 in rdma-core 28.
PKG_CHECK_EXISTS([libibverbs >= 1.8.28], [],
	[AC_MSG_ERROR([urcm needs the libibverbs of rdma-core 28 or later])])

# lib/compat/verbs.h declares whichever of these the installed headers lack.
given_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $VERBS_CFLAGS"
AC_CHECK_DECLS([ibv_get_device_index, ibv_import_pd, ibv_set_ece, ibv_query_gid_ex,
		IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, ibv_is_fork_initialized,
		ibv_query_qp_data_in_order],
	[], [AC_DEFINE([HAVE_OLD_VERBS])], [[#include <infiniband/verbs.h>]])
AC_CHECK_MEMBER([struct ibv_device_attr_ex.phys_port_cnt_ex], [],
	[AC_DEFINE([LACKS_PHYS_PORT_CNT_EX])], [[#include <infiniband/verbs.h>]])
CPPFLAGS=$given_cppflags

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([sanitizers],
	[AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@],
		[build with -fsanitize=LIST; by default with AddressSanitizer and UBSan (gcc)])],
	[], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [
	enable_sanitizers=address,undefined
	AC_SUBST([SANITIZER_RUNTIME], [$($CC -print-file-name=libasan.so)])
])
AS_IF([test "$enable_sanitizers" != no],
	[AC_SUBST([SANITIZE], ["-fsanitize=$enable_sanitizers -fno-sanitize-recover=all"])])

AC_ARG_ENABLE([assertions],
	[AS_HELP_STRING([--enable-assertions],
		[check lock rules and invariants at run time; sanitizers imply this])])
AS_IF([test "$enable_assertions" != yes && test "$enable_sanitizers" = no],
	[AC_SUBST([NO_ASSERTIONS], [-DNDEBUG])])

# URCM_TUNE(FLAGS): use them if the compiler takes them without a word.
AC_DEFUN([URCM_TUNE], [
	AC_MSG_CHECKING([whether $CC takes $1])
	given_cflags=$CFLAGS
	CFLAGS="$CFLAGS -Werror $1"
	AC_LINK_IFELSE([AC_LANG_PROGRAM], [takes=yes TUNING="$TUNING $1"], [takes=no])
	CFLAGS=$given_cflags
	AC_MSG_RESULT([$takes])
])
# A message crosses many small files, and clears small structures, which gcc on x86 would do with
# string instructions that are slow to start.
AS_IF([test "$enable_sanitizers" = no], [URCM_TUNE([-flto=auto -fuse-linker-plugin])])
URCM_TUNE([-mstringop-strategy=libcall])
URCM_TUNE([-fno-tree-slp-vectorize])
URCM_TUNE([-fno-partial-inlining])
AC_SUBST([TUNING])

AC_CONFIG_FILES([Makefile librdmacm.pc urcm.pc])
AC_OUTPUT
