/*
 * A token socket is the descriptor of an event queue: a datagram socket that is readable while it
 * holds a token. Unlike an eventfd it can be emptied without the risk of blocking, and another
 * process can be allowed to add a token without being given the descriptor.
 */
#pragma once

#include <stdint.h>

struct token {
	uint32_t secret;
	uint32_t key; /* 0 from the socket's owner; otherwise it says which CQ the token is for */
	uint32_t serial; /* and this says which of its events */
};

/* All that another process needs to send one token. */
struct token_address {
	uint64_t name; /* the socket's, in the abstract namespace; 0 if it takes only its own */
	struct token token;
};

/* A new socket, which takes tokens only from itself. Returns it, or -errno. */
int token_open_socket(void);

/*
 * Let the socket, which is empty, take tokens from whoever knows *@address. The first time,
 * this costs tens of microseconds. Returns 0 or -errno.
 */
int token_admit_others(int fd, struct token_address *address);

/*
 * Undo that. The tokens in the socket stay, but none is added once this returns, not even by a
 * system call that is under way. Others' calls fail with EPERM. Returns 0 or -errno.
 */
int token_shut_out_others(int fd, struct token_address *address);

/* A socket that only sends, to any number of others. Returns it, or -errno. */
int token_open_sender(void);

/* Neither call waits. Each returns 0 or -errno. */
int token_send(int fd, const struct token_address *address);
int token_take(int fd, struct token *token);
