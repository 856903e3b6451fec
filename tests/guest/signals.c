/* The program's threads and signal handlers behave as they would with an adapter. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/pair.h"
#include "api/process.h"

static int status_of(struct process process)
{
	int status;

	ck_assert_int_eq(waitpid(process.pid, &status, 0), process.pid);
	return status;
}

static void *outlive_first_thread(void *parent)
{
	hear((int)(intptr_t)parent);
	exchange(&client, &server);
	tell((int)(intptr_t)parent, 0);
	return NULL;
}

/* Only the first thread's stack points to Check's memory, which looks leaked without it. */
static bool ends_first_thread;

__attribute__((visibility("default"), used)) int __lsan_is_turned_off(void);

int __lsan_is_turned_off(void)
{
	return ends_first_thread;
}

static void end_first_thread(int parent, uint16_t has_another)
{
	ends_first_thread = true;
	connect_pair();
	if (has_another)
		assert_ok(pthread_create(&(pthread_t){ 0 }, NULL, outlive_first_thread,
					 (void *)(intptr_t)parent));
	pthread_exit(NULL);
}

LOOP_TEST(the_process_ends_with_the_programs_last_thread, 2)
{
	struct process child = spawn(end_first_thread, _i);

	if (_i) {
		ck_assert(!is_readable(child.fd, 2 * QUIET_MS));
		tell(child.fd, 0);
		hear(child.fd);
	}
	ck_assert(is_readable(child.fd, PATIENCE_MS));
	ck_assert_int_eq(status_of(child), 0);
}

enum { HANDLED = 42 };

static void exit_handled(int signal)
{
	_exit(HANDLED);
}

/* A region does not keep the pages of a file that is truncated. */
static void lose_registered_memory(int parent, uint16_t port)
{
	int file = memfd_create("region", 0);
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	assert_ok(ftruncate(file, 4096));
	signal(SIGBUS, exit_handled);
	connect_to(&client, ip("127.0.0.1", port));
	tell(parent, (uintptr_t)page);
	tell(parent, ibv_reg_mr(client.id->pd, page, 4096, ALL_ACCESS)->rkey);
	assert_ok(ftruncate(file, 0));
	tell(parent, 0);
	hear(parent);
}

TEST(the_programs_handler_sees_a_fault_in_our_thread)
{
	struct process child = spawn(lose_registered_memory, listen_at(ip("127.0.0.1", 0)));
	uint64_t address, key;

	accept_next(&server);
	address = hear(child.fd);
	key = hear(child.fd);
	hear(child.fd);
	assert_ok(rdma_post_write(server.id, NULL, server.buffer, 8, server.mr, 0, address, key));
	ck_assert(is_readable(child.fd, PATIENCE_MS));
	ck_assert_int_eq(status_of(child), W_EXITCODE(HANDLED, 0));
}

/* A fault in the program's buffer is a sure way to run a handler in the middle of our call. */
static void post_from_protected_memory(void (*handler)(int signal))
{
	connect_pair();
	assert_ok(sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handler }, NULL));
	near.memory = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ok(rdma_post_send(client.id, NULL, near.memory, 8, NULL, IBV_SEND_INLINE));
}

static void destroy_everything(void)
{
	struct rdma_event_channel *channel = client.channel;

	if (rdma_disconnect(client.id) || ibv_dereg_mr(client.mr))
		_exit(1);
	rdma_destroy_qp(client.id);
	if (rdma_destroy_id(client.id))
		_exit(1);
	rdma_destroy_event_channel(channel);
}

static void clean_up_and_exit(int signal)
{
	destroy_everything();
	_exit(HANDLED);
}

static void call_exit(int signal)
{
	exit(HANDLED); /* NOLINT(bugprone-signal-handler,cert-sig30-c): as programs do */
}

static void be_interrupted(int parent, uint16_t cleans_up_at_exit)
{
	if (cleans_up_at_exit)
		assert_ok(atexit(destroy_everything));
	post_from_protected_memory(cleans_up_at_exit ? call_exit : clean_up_and_exit);
}

LOOP_TEST(a_handler_may_clean_up_and_exit_in_the_middle_of_a_call, 2)
{
	ck_assert_int_eq(status_of(spawn(be_interrupted, _i)), W_EXITCODE(HANDLED, 0));
}

static int poll_result, disconnect_result = -1;

static void disconnect_and_return(int signal)
{
	poll_result = ibv_poll_cq(client.id->send_cq, 1, &(struct ibv_wc){ 0 });
	disconnect_result = rdma_disconnect(client.id);
	mprotect(near.memory, 4096, PROT_READ);
}

TEST(a_handlers_disconnect_takes_effect_when_the_call_is_over)
{
	post_from_protected_memory(disconnect_and_return);
	ck_assert_int_eq(poll_result, -EDEADLK);
	ck_assert_int_eq(disconnect_result, 0);
	ck_assert_int_eq(qp_state(client.id->qp), IBV_QPS_ERR);
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(a_capture_that_reaches_the_file_size_limit_ends_with_a_whole_packet)
{
	enum { LIMIT = 1 << 20 };
	char path[] = "/tmp/urcm-capture-XXXXXX";
	int file = mkstemp(path), log = capture_stderr();
	uint32_t length;
	off_t offset = 24; /* the file's header */

	assert_ok(setenv("URCM_CAPTURE", path, 1));
	make_pair(IBV_QPT_RC);
	assert_ok(unlink(path));
	assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ LIMIT, LIMIT }));
	for (int i = 0; i < 3; i++)
		perform(&near, request(IBV_WR_RDMA_WRITE, MEMORY_SIZE), IBV_WC_SUCCESS);
	expect_log(log, "the capture ends here", "too large");
	while (pread(file, &length, sizeof(length), offset + 8) == sizeof(length))
		offset += 16 + ntohl(length);
	ck_assert_int_gt(offset, LIMIT / 2);
	ck_assert_int_eq(offset, lseek(file, 0, SEEK_END));
}

TEST(a_warning_to_a_closed_pipe_raises_no_signal)
{
	assert_ok(close(capture_stderr()));
	assert_ok(setenv("URCM_LINK", "not a choice", 1));
	connect_pair();
}
