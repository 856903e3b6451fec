/*
 * The descriptors that we keep for ourselves in somebody else's process.
 *
 * Programs choose low numbers for their own use, so ours are moved to high ones. Programs also
 * close descriptors that they did not open, so ours are marked, and a number is used only while its
 * file has the mark. A holder that finds one of its descriptors gone must forget all of them before
 * it adopts another, because the mark does not tell two of ours apart.
 *
 * The mark takes up a setting that a program may use, so it is never put on a file that the program
 * has been given, such as a channel's.
 */
#pragma once

#include "base/sys.h"
#include "base/util.h"

/* Above what shells and scripts name, and within what select() can take. */
enum { DESCRIPTOR_HIGHEST_FLOOR = 512 };

/* The first number that ours are given, if the process's limit leaves any free from there on. */
int descriptor_floor(void);

/* Move and mark @fd, which is close-on-exec, and return its new number. Passes -errno through. */
int descriptor_adopt(int fd);

/* The two steps of descriptor_adopt(), for a descriptor that needs only one. */
int descriptor_move_up(int fd);
void descriptor_mark(int fd);

bool descriptor_is_ours(int fd);

/* Does nothing if the number is negative, or no longer ours. */
void descriptor_close(int fd);

/* sys(), on a descriptor that was adopted or marked. Gives -EBADF if it is no longer ours. */
#define sys_own(call, fd, ...) (descriptor_is_ours(fd) ? sys(call, fd, __VA_ARGS__) : -EBADF)
