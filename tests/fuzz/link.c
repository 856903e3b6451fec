/* A link's greeting, and a ring whose writer does what it likes. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd_passing.h"
#include "carrier/shm/shared.h"
#include "input.h"
#include "wire/mad.h"
#include "wire/packet.h"

/* What is accepted must bear being touched, whatever its sender does to it next. */
static void greet(struct input *input)
{
	struct shared *shared = NULL;
	uint8_t greeting[16] = "urcm link 3";
	int pair[2], memory = memfd_create("fuzz", MFD_ALLOW_SEALING);

	MUST(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	MUST(!ftruncate(memory, sizeof(*shared) - take(input, 2)));
	fcntl(memory, F_ADD_SEALS, take(input, 1));
	damage(input, greeting, sizeof(greeting));
	fd_send(pair[0], greeting, take(input, 1) % sizeof(greeting),
		take(input, 1) ? pair[0] : memory);
	if (!shared_accept(&shared, pair[1])) {
		MUST(ftruncate(memory, 0));
		shared->ends[1].out.data[RING_SIZE - 1] = 1;
	}
	shared_unmap(shared);
	MUST(!close(memory) && !close(pair[0]) && !close(pair[1]));
}

static void parse(const struct ring_record *record)
{
	struct packet packet;
	struct mad mad;

	if (!packet_decode(&packet, record->bytes, record->size))
		return;
	MUST(packet.payload + packet.length <= record->bytes + record->size);
	if (packet.length == MAD_SIZE)
		mad_decode(&mad, packet.payload);
}

/* The input lies across the ring's end, where there is most to go wrong. */
static void read_ring(struct input *input)
{
	static struct ring_memory memory;
	enum { SPAN = 2048 };
	uint32_t before_end = (1 + take(input, 1) % (SPAN / RING_ALIGN)) * RING_ALIGN;
	struct ring ring = { &memory, RING_SIZE - before_end };
	struct ring_record record;

	take_bytes(input, &memory.data[ring.position], before_end);
	take_bytes(input, memory.data, SPAN);
	for (int i = 0; i < 100 && ring_read(&ring, &record) > 0; i++) {
		MUST(record.bytes >= memory.data &&
		     record.bytes + record.size <= memory.data + RING_SIZE);
		parse(&record);
	}
	memset(&memory.data[RING_SIZE - SPAN], 0, SPAN);
}

void fuzz(struct input *input)
{
	(take(input, 1) ? read_ring : greet)(input);
}
