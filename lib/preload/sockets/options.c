/*
 * The options of a bridged socket. A few work on a Unix socket as they do on TCP. For the others a
 * scratch TCP socket checks the value or supplies the default, and a value that was set is stored
 * in the socket's filter program. A Unix stream socket never runs its filter, and every copy of the
 * descriptor, in any process, can read it back.
 */
#include "preload/sockets/options.h"

#include <linux/filter.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/descriptor.h"
#include "preload/replace.h"
#include "preload/sockets/bridge.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/errors.h"

enum { MAX_STORED = 24, MAX_VALUE = 20 };

struct key {
	int level, name;
};

struct value {
	socklen_t size;
	uint8_t bytes[MAX_VALUE];
};

struct store {
	size_t count;
	struct {
		struct key key;
		struct value value;
	} entries[MAX_STORED];
};

enum { WORDS_PER_ENTRY = (sizeof(struct key) + sizeof(struct value)) / sizeof(uint32_t) };

/* clang-format off */
static const struct key native_keys[] = {
	{ SOL_SOCKET, SO_RCVTIMEO }, { SOL_SOCKET, SO_SNDTIMEO }, { SOL_SOCKET, SO_RCVLOWAT },
	{ SOL_SOCKET, SO_LINGER }, { SOL_SOCKET, SO_KEEPALIVE }, { SOL_SOCKET, SO_REUSEADDR },
};

/* The other options that carry over from before connect() or listen(). */
static const struct key carried_keys[] = {
	{ SOL_SOCKET, SO_REUSEPORT }, { SOL_SOCKET, SO_SNDBUF }, { SOL_SOCKET, SO_RCVBUF },
	{ SOL_SOCKET, SO_OOBINLINE }, { IPPROTO_IP, IP_TOS }, { IPPROTO_IP, IP_TTL },
	{ IPPROTO_IPV6, IPV6_V6ONLY }, { IPPROTO_IPV6, IPV6_TCLASS }, { IPPROTO_TCP, TCP_NODELAY },
	{ IPPROTO_TCP, TCP_CORK }, { IPPROTO_TCP, TCP_KEEPIDLE }, { IPPROTO_TCP, TCP_KEEPINTVL },
	{ IPPROTO_TCP, TCP_KEEPCNT }, { IPPROTO_TCP, TCP_USER_TIMEOUT },
	{ IPPROTO_TCP, TCP_CONGESTION },
};

static const struct key rsocket_keys[] = {
	{ SOL_SOCKET, SO_KEEPALIVE }, { IPPROTO_TCP, TCP_KEEPIDLE }, { IPPROTO_TCP, TCP_KEEPINTVL },
	{ IPPROTO_TCP, TCP_KEEPCNT }, { SOL_SOCKET, SO_SNDTIMEO }, { SOL_SOCKET, SO_REUSEADDR },
	{ IPPROTO_IPV6, IPV6_V6ONLY },
};
/* clang-format on */

static bool is_among(struct key key, const struct key *keys, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (keys[i].level == key.level && keys[i].name == key.name)
			return true;
	return false;
}

bool option_has_zero_linger(int fd)
{
	struct linger linger = { 0 };

	sys(getsockopt, fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){ sizeof(linger) });
	return linger.l_onoff && !linger.l_linger;
}

/* SO_GET_FILTER takes the size of its buffer in instructions, and would overrun ours. */
static bool read_value(int fd, struct key key, struct value *value)
{
	*value = (struct value){ .size = sizeof(value->bytes) };
	return (key.level != SOL_SOCKET || key.name != SO_GET_FILTER) &&
	       !sys(getsockopt, fd, key.level, key.name, value->bytes, &value->size);
}

/* The store. Each of its words is the constant of a load instruction, and a return ends them. */

static void store_read(int fd, struct store *store)
{
	struct sock_filter code[MAX_STORED * WORDS_PER_ENTRY + 1];
	socklen_t length = ARRAY_SIZE(code);

	store->count = sys(getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, code, &length)
			       ? 0
			       : length / WORDS_PER_ENTRY;
	for (size_t i = 0; i < store->count * WORDS_PER_ENTRY; i++)
		memcpy((char *)store->entries + i * sizeof(uint32_t), &code[i].k, sizeof(uint32_t));
}

static int store_write(int fd, const struct store *store)
{
	struct sock_filter code[MAX_STORED * WORDS_PER_ENTRY + 1];
	struct sock_fprog program = { store->count * WORDS_PER_ENTRY + 1, code };

	if (!store->count)
		return 0;
	for (size_t i = 0; i < store->count * WORDS_PER_ENTRY; i++) {
		code[i] = (struct sock_filter){ .code = BPF_LD | BPF_IMM };
		memcpy(&code[i].k, (char *)store->entries + i * sizeof(uint32_t), sizeof(uint32_t));
	}
	code[program.len - 1] = (struct sock_filter){ .code = BPF_RET, .k = UINT32_MAX };
	return sys(setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* Returns store->count if @key is not there. */
static size_t store_find(const struct store *store, struct key key)
{
	size_t i = 0;

	while (i < store->count && !is_among(key, &store->entries[i].key, 1))
		i++;
	return i;
}

static int store_put(struct store *store, struct key key, const struct value *value)
{
	size_t i = store_find(store, key);

	if (i == MAX_STORED)
		return -ENOBUFS;
	store->entries[i].key = key;
	store->entries[i].value = *value;
	store->count = MAX(store->count, i + 1);
	return 0;
}

/* Copying */

static int open_scratch(int family)
{
	return sys(socket, family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

void options_copy_to_rsocket(int fd, int rsocket)
{
	struct value value;

	for (const struct key *key = rsocket_keys; key < rsocket_keys + ARRAY_SIZE(rsocket_keys);
	     key++)
		if (read_value(fd, *key, &value))
			rsetsockopt(rsocket, key->level, key->name, value.bytes, value.size);
}

static void copy_native(int from, int to)
{
	struct value value;

	for (const struct key *key = native_keys; key < native_keys + ARRAY_SIZE(native_keys);
	     key++)
		if (read_value(from, *key, &value))
			sys(setsockopt, to, key->level, key->name, value.bytes, value.size);
}

void options_copy_from_tcp(int tcp, int program_end)
{
	int scratch = open_scratch(option_get(tcp, SOL_SOCKET, SO_DOMAIN));
	struct store store = { 0 };
	struct value value, usual;

	copy_native(tcp, program_end);
	for (size_t i = 0; i < ARRAY_SIZE(carried_keys); i++)
		if (read_value(tcp, carried_keys[i], &value) &&
		    (!read_value(scratch, carried_keys[i], &usual) ||
		     memcmp(&value, &usual, sizeof(value)) != 0))
			store_put(&store, carried_keys[i], &value);
	sys(close, scratch);
	store_write(program_end, &store);
}

void options_inherit(int listener_end, int program_end)
{
	struct store store;

	copy_native(listener_end, program_end);
	store_read(listener_end, &store);
	store_write(program_end, &store);
}

/* The calls */

static int check_and_store(int fd, int family, struct key key, const void *bytes, socklen_t size)
{
	int scratch = open_scratch(family);
	int err =
		scratch < 0 ? scratch : sys(setsockopt, scratch, key.level, key.name, bytes, size);
	struct store store;
	struct value value;

	if (!err && read_value(scratch, key, &value)) {
		store_read(fd, &store);
		err = store_put(&store, key, &value);
		err = err ? err : store_write(fd, &store);
	}
	sys(close, scratch);
	return err;
}

static void tell_bridge(int fd, struct key key, const void *bytes, socklen_t size)
{
	struct bridge *bridge = bridge_enter(fd);

	if (!bridge)
		return;
	if (bridge->label.is_listener)
		sys_own(setsockopt, bridge->tcp, key.level, key.name, bytes, size);
	if (key.level == SOL_SOCKET && key.name == SO_LINGER)
		bridge->has_zero_linger = option_has_zero_linger(fd);
	if (is_among(key, rsocket_keys, ARRAY_SIZE(rsocket_keys)))
		rsetsockopt(bridge->rsocket, key.level, key.name, bytes, size);
	bridges_unlock();
}

REPLACE(int, setsockopt, int fd, int level, int name, const void *bytes, socklen_t size)
{
	struct key key = { level, name };
	struct label label;
	int err;

	if (!label_read(fd, &label))
		return NEXT(setsockopt)(fd, level, name, bytes, size);
	if (level == SOL_SOCKET && name == SO_ZEROCOPY)
		err = -EOPNOTSUPP;
	else if (is_among(key, native_keys, ARRAY_SIZE(native_keys)))
		err = sys(setsockopt, fd, level, name, bytes, size);
	else
		err = check_and_store(fd, label.local.any.sa_family, key, bytes, size);
	if (!err)
		tell_bridge(fd, key, bytes, size);
	return (int)sys_return(err);
}

static int give(const void *from, size_t from_size, void *bytes, socklen_t *size)
{
	*size = MIN(*size, from_size);
	memcpy(bytes, from, *size);
	return 0;
}

static uint8_t tcp_state(int fd, const struct label *label)
{
	short events = poll_now(fd, POLLRDHUP);

	if (events & POLLHUP)
		return TCP_CLOSE;
	if (label->is_listener)
		return TCP_LISTEN;
	return events & POLLRDHUP ? TCP_CLOSE_WAIT : TCP_ESTABLISHED;
}

static int get(int fd, const struct label *label, struct key key, void *bytes, socklen_t *size)
{
	struct store store = { 0 };
	int err, scratch;
	size_t i;

	if (key.level == SOL_SOCKET && key.name == SO_ERROR)
		return give(&(int){ label->is_listener ? 0 : errors_take(fd) }, sizeof(int), bytes,
			    size);
	if (key.level == SOL_SOCKET && key.name == SO_ACCEPTCONN)
		return give(&(int){ label->is_listener }, sizeof(int), bytes, size);
	store_read(fd, &store);
	i = store_find(&store, key);
	if (i < store.count)
		return give(store.entries[i].value.bytes,
			    MIN(store.entries[i].value.size, MAX_VALUE), bytes, size);
	scratch = open_scratch(label->local.any.sa_family);
	err = scratch < 0 ? scratch : sys(getsockopt, scratch, key.level, key.name, bytes, size);
	sys(close, scratch);
	if (!err && *size && key.level == IPPROTO_TCP && key.name == TCP_INFO)
		*(uint8_t *)bytes = tcp_state(fd, label);
	return err;
}

REPLACE(int, getsockopt, int fd, int level, int name, void *bytes, socklen_t *size)
{
	struct key key = { level, name };
	struct label label;

	if (!bytes || !size || is_among(key, native_keys, ARRAY_SIZE(native_keys)) ||
	    (level == SOL_SOCKET && (name == SO_TYPE || name == SO_COOKIE)) ||
	    !label_read(fd, &label))
		return NEXT(getsockopt)(fd, level, name, bytes, size);
	return (int)sys_return(get(fd, &label, key, bytes, size));
}
