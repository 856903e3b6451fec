#include "preload/sockets/label.h"

#include <assert.h>
#include <string.h>
#include <sys/un.h>

#include "base/random.h"
#include "base/sys.h"
#include "base/util.h"

#define PREFIX "\0urcm-bridge"

/* What a name encodes. The random number makes it unique. */
union content {
	struct {
		uint64_t random;
		struct label label;
	};
	uint8_t groups[24][3];
};

/*
 * An abstract name. Programs read those from /proc/net/unix as text, so each group of three bytes
 * is written as four printable digits of six bits.
 */
struct name {
	sa_family_t family;
	char prefix[sizeof(PREFIX) - 1];
	char groups[24][4];
};

static_assert(sizeof(union content) == sizeof(uint8_t[24][3]), "a name holds all of a label");
static_assert(sizeof(struct name) == sizeof(struct sockaddr_un), "a name fills an address");

enum { DIGIT_BITS = 6, DIGIT_MASK = (1 << DIGIT_BITS) - 1 };

int label_write(int fd, const struct label *label)
{
	union content content = { .random = random_u64(), .label = *label };
	struct name name = { AF_UNIX };

	memcpy(name.prefix, PREFIX, sizeof(name.prefix));
	for (size_t i = 0; i < ARRAY_SIZE(name.groups); i++) {
		const uint8_t *bytes = content.groups[i];
		uint32_t bits = bytes[0] | bytes[1] << 8 | bytes[2] << 16;

		for (int j = 0; j < 4; j++)
			name.groups[i][j] = (char)('0' + (bits >> j * DIGIT_BITS & DIGIT_MASK));
	}
	return sys(bind, fd, &name, sizeof(name));
}

static bool read_by(long call, int fd, struct label *label)
{
	int saved_errno = errno;
	struct name name = { 0 };
	socklen_t size = sizeof(name);
	union content content;

	syscall(call, fd, &name, &size);
	errno = saved_errno;
	if (name.family != AF_UNIX || size != sizeof(name) ||
	    memcmp(name.prefix, PREFIX, sizeof(name.prefix)) != 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(name.groups); i++) {
		uint32_t bits = 0;

		for (int j = 0; j < 4; j++)
			bits |= ((name.groups[i][j] - '0') & DIGIT_MASK) << j * DIGIT_BITS;
		for (int j = 0; j < 3; j++)
			content.groups[i][j] = bits >> j * 8;
	}
	*label = content.label;
	return true;
}

bool label_read(int fd, struct label *label)
{
	return read_by(SYS_getsockname, fd, label);
}

bool label_read_peer(int fd, struct label *label)
{
	return read_by(SYS_getpeername, fd, label);
}
