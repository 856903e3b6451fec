AC_INIT([urcm], [0.1.0])
AC_CONFIG_SRCDIR([lib/librdmacm.map])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([VERBS], [libibverbs])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([DEFLATE], [libdeflate])
PKG_CHECK_MODULES([DEPS], [libibverbs libevent_core >= 2.1 libmnl libdeflate])
PKG_CHECK_MODULES([TOOL], [jansson >= 2.8 glib-2.0 >= 2.58])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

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
AC_SUBST([TUNING])

AC_CONFIG_FILES([Makefile librdmacm.pc urcm.pc])
AC_OUTPUT
