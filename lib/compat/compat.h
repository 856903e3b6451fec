/*
 * Lets the rest of the source be written for a current 64-bit system. The build includes this
 * header ahead of every C file, and on such a system it declares nothing.
 */
#pragma once

#include <features.h>

#if !__GLIBC_PREREQ(2, 36)
#include "compat/libc.h"
#endif

#if __SIZEOF_LONG__ == 4
#include "compat/syscalls32.h"
#endif

#if __TIMESIZE == 32 && defined(__USE_TIME_BITS64)
#include "compat/time64_names.h"
#endif

#ifdef HAVE_OLD_VERBS
#include "compat/verbs.h"
#endif
