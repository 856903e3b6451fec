/*
 * A 32-bit kernel has two versions of each system call that takes a time or a file offset. We make
 * system calls directly, with libc's structures, so each SYS_ name must mean the matching version.
 */
#pragma once

#include <sys/syscall.h>

#ifdef SYS_fcntl64
#undef SYS_fcntl
#define SYS_fcntl SYS_fcntl64
#endif

/* These need Linux 5.1. */
#if defined(SYS_ppoll_time64) && (__TIMESIZE == 64 || defined(__USE_TIME_BITS64))
#undef SYS_clock_getres
#define SYS_clock_getres SYS_clock_getres_time64
#undef SYS_clock_gettime
#define SYS_clock_gettime SYS_clock_gettime64
#undef SYS_clock_nanosleep
#define SYS_clock_nanosleep SYS_clock_nanosleep_time64
#undef SYS_futex
#define SYS_futex SYS_futex_time64
#undef SYS_ppoll
#define SYS_ppoll SYS_ppoll_time64
#undef SYS_pselect6
#define SYS_pselect6 SYS_pselect6_time64
#undef SYS_recvmmsg
#define SYS_recvmmsg SYS_recvmmsg_time64
#undef SYS_rt_sigtimedwait
#define SYS_rt_sigtimedwait SYS_rt_sigtimedwait_time64
#undef SYS_timer_gettime
#define SYS_timer_gettime SYS_timer_gettime64
#undef SYS_timer_settime
#define SYS_timer_settime SYS_timer_settime64
#undef SYS_timerfd_gettime
#define SYS_timerfd_gettime SYS_timerfd_gettime64
#undef SYS_timerfd_settime
#define SYS_timerfd_settime SYS_timerfd_settime64
#undef SYS_utimensat
#define SYS_utimensat SYS_utimensat_time64
#endif
