/* Gets or sets a replicated value, and waits for as long as no majority answers. See replica.h. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "replica.h"

/* A thread talks to each, so that a server which does not answer holds up no other. */
struct server {
	const char *name;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct copy_place place;
	struct copy copy;
	atomic_bool has_answered;
};

static struct copy chosen;
static sem_t reads, choices, writes;

static bool connect_to(struct server *server)
{
	struct rdma_addrinfo *address = look_up(
		server->name, REPLICA_PORT, (struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP });
	int failure = rdma_create_ep(&server->id, address, NULL, SMALL_QP(IBV_QPT_RC));

	rdma_freeaddrinfo(address);
	if (failure || rdma_connect(server->id, NULL))
		return false;
	memcpy(&server->place, server->id->event->param.conn.private_data, sizeof(server->place));
	server->mr = rdma_reg_msgs(server->id, &server->copy, sizeof(server->copy));
	return server->mr != NULL;
}

/* @post is rdma_post_read or rdma_post_write. */
static bool transfer(struct server *server, __typeof__(rdma_post_read) *post)
{
	struct ibv_wc wc;

	return !post(server->id, NULL, &server->copy, sizeof(server->copy), server->mr, 0,
		     be64toh(server->place.address), be32toh(server->place.key)) &&
	       rdma_get_send_comp(server->id, &wc) == 1 && wc.status == IBV_WC_SUCCESS;
}

static void *talk(void *argument)
{
	struct server *server = argument;

	if (connect_to(server) && transfer(server, rdma_post_read)) {
		server->has_answered = true;
		sem_post(&reads);
		sem_wait(&choices);
		server->copy = chosen;
		if (transfer(server, rdma_post_write)) {
			sem_post(&writes);
			return NULL;
		}
	}
	warnx("%s has failed", server->name);
	return NULL;
}

static void await_majority(sem_t *answers, int count)
{
	for (int i = 0; i <= count / 2; i++)
		sem_wait(answers);
}

/* In network byte order, memcmp() compares the versions, and breaks a tie by the values. */
static void choose(const struct server *servers, int count, const char *new_value)
{
	for (int i = 0; i < count; i++)
		if (servers[i].has_answered &&
		    memcmp(&servers[i].copy, &chosen, sizeof(chosen)) > 0)
			chosen = servers[i].copy;
	if (new_value) {
		chosen = (struct copy){ htobe64(be64toh(chosen.version) + 1) };
		memcpy(chosen.value, new_value, strlen(new_value));
	}
}

int main(int argc, char **argv)
{
	bool sets = argc > 3 && !strcmp(argv[1], "set") && strlen(argv[2]) < sizeof(chosen.value);
	int count = argc - (sets ? 3 : 2);
	struct server *servers;

	if (!sets && (argc < 3 || strcmp(argv[1], "get") != 0))
		errx(EXIT_FAILURE, "usage: replica-client get|set SHORT_VALUE SERVER...");
	servers = calloc(count, sizeof(*servers));
	must(servers && !sem_init(&reads, 0, 0) && !sem_init(&choices, 0, 0) &&
		     !sem_init(&writes, 0, 0),
	     "starting");
	for (int i = 0; i < count; i++) {
		servers[i].name = argv[argc - count + i];
		errno = pthread_create(&(pthread_t){ 0 }, NULL, talk, &servers[i]);
		must(!errno, "pthread_create");
	}

	await_majority(&reads, count);
	choose(servers, count, sets ? argv[2] : NULL);
	for (int i = 0; i < count; i++)
		sem_post(&choices);
	await_majority(&writes, count);
	printf("version %llu: %.*s\n", (unsigned long long)be64toh(chosen.version),
	       (int)sizeof(chosen.value), chosen.value);
	/* Exiting ends the connections, and any thread that is still waiting for its server. */
	return 0;
}
