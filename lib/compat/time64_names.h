/*
 * With -D_TIME_BITS=64, a 32-bit program calls these libc functions by other symbols, which are the
 * ones that our preloaded libraries must then replace. The comma is for LIBC_SYMBOL().
 */
#pragma once

#define TIME64_NAME___ppoll_chk , "__ppoll64_chk"
#define TIME64_NAME_epoll_pwait2 , "__epoll_pwait2_time64"
#define TIME64_NAME_fcntl64 , "__fcntl_time64"
#define TIME64_NAME_fstatat64 , "__fstatat64_time64"
#define TIME64_NAME_getsockopt , "__getsockopt64"
#define TIME64_NAME_ioctl , "__ioctl_time64"
#define TIME64_NAME_lstat64 , "__lstat64_time64"
#define TIME64_NAME_ppoll , "__ppoll64"
#define TIME64_NAME_pselect , "__pselect64"
#define TIME64_NAME_recvmmsg , "__recvmmsg64"
#define TIME64_NAME_recvmsg , "__recvmsg64"
#define TIME64_NAME_select , "__select64"
#define TIME64_NAME_sendmmsg , "__sendmmsg64"
#define TIME64_NAME_sendmsg , "__sendmsg64"
#define TIME64_NAME_setsockopt , "__setsockopt64"
#define TIME64_NAME_stat64 , "__stat64_time64"
