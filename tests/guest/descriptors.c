/* The program's descriptors are its own, whatever it does with ours. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"
#include "guest/intercept.h"

enum { MOST = 700 }; /* past the numbers that urcm chooses */

static bool was_open[MOST];

static void note_open_descriptors(void)
{
	for (int fd = 0; fd < MOST; fd++)
		was_open[fd] = fcntl(fd, F_GETFD) >= 0;
}

/* Like closefrom(), but this spares the descriptors of the test harness. */
static void close_new_descriptors(void)
{
	settle();
	for (int fd = 0; fd < MOST; fd++)
		if (!was_open[fd])
			close(fd);
}

static void take_every_number(void)
{
	for (int fd = 0; fd < MOST; fd++)
		if (!was_open[fd])
			ck_assert_int_eq(memfd_create("own", 0), fd);
}

static void expect_files_untouched(int parent, uint16_t unused)
{
	struct stat file;

	for (int fd = 0; fd < MOST; fd++) {
		if (was_open[fd])
			continue;
		assert_ok(fstat(fd, &file));
		ck_assert_msg(S_ISREG(file.st_mode) && !file.st_size, "descriptor %d", fd);
	}
}

static void close_pair(void)
{
	close_id(&client);
	close_id(&server);
	close_id(&listener);
	rdma_destroy_event_channel(client.channel);
	rdma_destroy_event_channel(listener.channel);
	client = server = listener = (struct end){ 0 };
}

static void serve_one(int parent, uint16_t unused)
{
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	accept_next(&server);
	expect_text(&server, "hello");
}

TEST(only_the_programs_channels_have_low_numbers)
{
	struct process peer = spawn(serve_one, 0);

	note_open_descriptors();
	listen_at(ip("10.77.0.2", 0));
	connect_to(&client, ip("127.0.0.1", hear(peer.fd)));
	send_text(&client, "hello");
	settle();
	was_open[listener.channel->fd] = was_open[client.channel->fd] = true;
	was_open[client.id->send_cq_channel->fd] = was_open[client.id->recv_cq_channel->fd] = true;
	for (int fd = 0; fd < 256; fd++)
		ck_assert_msg(was_open[fd] || fcntl(fd, F_GETFD) < 0, "descriptor %d", fd);
	join(peer);
}

LOOP_TEST(a_program_may_close_every_descriptor_and_start_again, 2)
{
	note_open_descriptors();
	if (_i)
		assert_ok(setenv("URCM_LINK", "udp", 1));
	connect_pair();
	close_pair();
	close_new_descriptors();
	take_every_number();
	join(spawn(expect_files_untouched, 0));
	connect_pair();
	exchange(&client, &server);
	join(spawn(expect_files_untouched, 0));
	expect_files_untouched(0, 0);
}

TEST(it_may_do_so_when_our_old_numbers_are_free_again)
{
	note_open_descriptors();
	for (int round = 0; round < 3; round++) {
		connect_pair();
		exchange(&client, &server);
		close_pair();
		close_new_descriptors();
	}
}

TEST(closing_the_descriptors_of_a_live_connection_harms_no_file)
{
	struct process peer = spawn(serve_one, 0);

	note_open_descriptors();
	connect_to(&client, ip("127.0.0.1", hear(peer.fd)));
	stop(peer);
	close_new_descriptors();
	take_every_number();
	assert_ok(ibv_req_notify_cq(client.id->recv_cq, 0));
	assert_ok(rdma_post_send(client.id, NULL, "hello", 6, NULL, IBV_SEND_INLINE));
	assert_ok(rdma_disconnect(client.id));
	close_id(&client);
	rdma_destroy_event_channel(client.channel);
	expect_files_untouched(0, 0);
	kill_now(peer);
}

static int own_files[MOST], own_file_count;

static void open_a_file(long call)
{
	if (own_file_count < MOST)
		own_files[own_file_count++] = memfd_create("own", 0);
}

static void expect_files_open_and_unmarked(int parent, uint16_t unused)
{
	for (int i = 0; i < own_file_count; i++)
		ck_assert_msg(fcntl(own_files[i], F_GETSIG) == 0, "descriptor %d", own_files[i]);
}

TEST(files_that_another_thread_opens_as_we_start_stay_the_programs)
{
	intercept_system_calls(open_a_file);
	ck_assert_ptr_nonnull(rdma_create_event_channel());
	intercept_system_calls(NULL);
	ck_assert_int_gt(own_file_count, 0);
	expect_files_open_and_unmarked(0, 0);
	join(spawn(expect_files_open_and_unmarked, 0));
}

static struct rdma_cm_id *inherited;

static void wait_on_inherited_listener(int parent, uint16_t is_synchronous)
{
	int log = capture_stderr();

	ck_assert(is_readable(inherited->channel->fd, 0));
	if (is_synchronous)
		assert_fails(rdma_get_request(inherited, &(struct rdma_cm_id *){ NULL }), EINVAL);
	else
		assert_fails(rdma_get_cm_event(inherited->channel, &(struct rdma_cm_event *){ 0 }),
			     EINVAL);
	expect_log(log, "stayed with the parent", "fork before");
}

LOOP_TEST(a_child_that_waits_on_its_parents_listener_gets_an_error, 2)
{
	assert_ok(rdma_create_id(_i ? NULL : rdma_create_event_channel(), &inherited, NULL,
				 RDMA_PS_TCP));
	assert_ok(rdma_bind_addr(inherited, ip("127.0.0.1", 0)));
	assert_ok(rdma_listen(inherited, 0));
	join(spawn(wait_on_inherited_listener, _i));
	ck_assert(!is_readable(inherited->channel->fd, 0));
}
