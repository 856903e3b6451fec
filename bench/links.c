/*
 * links COUNT: what links cost when each of COUNT processes talks to all the others, on each of
 * several completion vectors. It prints three figures:
 *   the most descriptors that any process holds, once all have been idle;
 *   the resident KiB of each link, once all have been idle;
 *   the peak resident MiB of the first process's links during the exchange.
 */
#include <glob.h>
#include <stdatomic.h>

#include "peer.h"

enum {
	PORT = 18500,
	VECTORS = 3,
	MESSAGES = 8, /* each way on each connection */
	MESSAGE_SIZE = 64 << 10,
	IDLE_S = 3,
	SAMPLE_INTERVAL_US = 5000,
	SPARE_KIB = 2 << 20, /* the run fails before the machine has less memory than this */
	MOST_PAGES = 1 << 24,
};

/* Resident pages of links. Each is named by its file's inode and its index in that file. */
struct pages {
	atomic_size_t count;
	uint64_t names[MOST_PAGES];
};

/* All of these are in memory that the processes share. */
static pthread_barrier_t *barrier;
static struct pages *idle_pages;
static size_t *peak_pages, *descriptors;

static atomic_bool has_exchanged;

static void meet(void)
{
	pthread_barrier_wait(barrier);
}

/* mincore() also reports a page that takes up memory but is in nobody's page table. */
static void add_mapping(struct pages *pages, char *line)
{
	size_t page_size = getpagesize();
	uintptr_t start = strtoul(line, &line, 16), end = strtoul(line + 1, &line, 16);
	uint64_t first = strtoull(line + strlen(" rw-s "), &line, 16) / page_size;
	uint64_t inode = strtoull(strchr(line + 1, ' '), NULL, 10);
	size_t count = (end - start) / page_size;
	unsigned char *is_resident = calloc(count, 1);

	/* ENOMEM means that the library has just unmapped the link. */
	MUST(is_resident && (!mincore((void *)start, end - start, is_resident) || errno == ENOMEM));
	for (size_t i = 0; i < count; i++) {
		if (is_resident[i] & 1) {
			size_t index = pages->count++;

			MUST(index < MOST_PAGES);
			pages->names[index] = inode << 32 | (first + i);
		}
	}
	free(is_resident);
}

static void add_own_links(struct pages *pages)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];

	MUST(maps);
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "/memfd:urcm-link"))
			add_mapping(pages, line);
	fclose(maps);
}

static int compare_names(const void *first, const void *second)
{
	uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;

	return (a > b) - (a < b);
}

static size_t count_distinct(struct pages *pages)
{
	size_t distinct = 0;

	qsort(pages->names, pages->count, sizeof(*pages->names), compare_names);
	for (size_t i = 0; i < pages->count; i++)
		distinct += i == 0 || pages->names[i] != pages->names[i - 1];
	return distinct;
}

static void *sample_own_links(void *unused)
{
	struct pages *pages = shared_new(sizeof(*pages));

	for (bool is_last = false; !is_last; usleep(SAMPLE_INTERVAL_US)) {
		size_t count;

		is_last = has_exchanged;
		if (read_field("/proc/meminfo", "MemAvailable:") < SPARE_KIB)
			error(EXIT_FAILURE, 0, "the links have used up this machine's memory");
		pages->count = 0;
		add_own_links(pages);
		count = count_distinct(pages);
		if (count > *peak_pages)
			*peak_pages = count;
	}
	return NULL;
}

static size_t count_descriptors(void)
{
	glob_t found;
	size_t count;

	MUST(!glob("/proc/self/fd/*", GLOB_NOSORT, NULL, &found));
	count = found.gl_pathc;
	globfree(&found);
	return count;
}

/* Both ends of a connection use the same vector, so each pair of processes has VECTORS links. */
static void connect_to_all(int self, int count, struct peer *peer, struct rdma_cm_id **ids)
{
	peer_open(peer, MESSAGES);
	peer->has_channels = peer->posts_own_receives = true;
	peer->cq_size = 2 * MESSAGES * count;
	peer_listen(peer, PORT + self);
	for (int vector = 0; vector < VECTORS; vector++) {
		peer->cq = NULL;
		peer->comp_vector = vector;
		meet();
		for (int other = 0; other < self; other++)
			peer_dial(peer, PORT + other);
		for (int i = 0; i < count - 1; i++)
			MUST((*ids++ = peer_step(peer)));
	}
}

/* Nobody looks at the data, so all messages share one source and one target. */
static void exchange(struct rdma_cm_id **ids, int peers)
{
	static char buffers[2][MESSAGE_SIZE];
	struct ibv_mr *mr = rdma_reg_msgs(ids[0], buffers, sizeof(buffers));
	int messages = VECTORS * peers * MESSAGES;

	MUST(mr);
	for (int i = 0; i < messages; i++)
		MUST(!rdma_post_recv(ids[i / MESSAGES], NULL, buffers[0], MESSAGE_SIZE, mr));
	meet();
	for (int i = 0; i < messages; i++)
		MUST(!rdma_post_send(ids[i / MESSAGES], NULL, buffers[1], MESSAGE_SIZE, mr,
				     IBV_SEND_SIGNALED));
	for (int vector = 0; vector < VECTORS; vector++)
		peer_await_many(ids[vector * peers]->qp->send_cq, 2 * MESSAGES * peers);
	meet();
}

static void take_part(int self, int count)
{
	struct rdma_cm_id **ids = calloc(VECTORS * count, sizeof(struct rdma_cm_id *));
	pthread_t sampler;
	struct peer peer;

	MUST(ids && (self != 0 || !pthread_create(&sampler, NULL, sample_own_links, NULL)));
	connect_to_all(self, count, &peer, ids);
	exchange(ids, count - 1);
	has_exchanged = true;
	MUST(self != 0 || !pthread_join(sampler, NULL));
	sleep(IDLE_S);
	descriptors[self] = count_descriptors();
	add_own_links(idle_pages);
	meet();
	free(ids);
}

int main(int argc, char **argv)
{
	int count = argc == 2 ? count_from(argv[1]) : 0;
	double page_kib = getpagesize() / 1024.0, links = VECTORS * count * (count - 1.0) / 2;
	size_t most_descriptors = 0;

	if (count < 2)
		error(2, 0, "usage: links COUNT, with at least 2");
	allow_most_descriptors();
	barrier = barrier_new(count);
	idle_pages = shared_new(sizeof(*idle_pages));
	peak_pages = shared_new(sizeof(*peak_pages));
	descriptors = shared_new(count * sizeof(*descriptors));
	run_children(count, take_part);
	if (!*peak_pages)
		error(EXIT_FAILURE, 0, "found no memory that is named urcm-link");
	for (int i = 0; i < count; i++)
		if (descriptors[i] > most_descriptors)
			most_descriptors = descriptors[i];
	printf("%zu %f %f\n", most_descriptors,
	       (double)count_distinct(idle_pages) * page_kib / links,
	       (double)*peak_pages * page_kib / 1024);
	return 0;
}
