/*
 * Direct sockets in the program's epoll sets. Each such set gets a repoll set as one of its
 * members, and that holds them. The caller of these holds the lock.
 */
#pragma once

/* @fd has become direct. If it is in a set, move it. */
void epoll_take_over(int fd, int rsocket);

/* And back: @fd is now the end of a bridge. */
void epoll_hand_back(int fd);

/* @fd is being closed. */
void epoll_drop(int fd);

void epoll_forget_in_child(void);

/* Without the lock: if @fd is a set, it is being closed. */
void epoll_close_set(int fd);
