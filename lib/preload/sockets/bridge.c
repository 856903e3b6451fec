#include "preload/sockets/bridge.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/mutex.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/handlers.h"

#define TICK_NS (2 * NS_PER_MS)
#define POLLING_PERIOD_NS (16 * NS_PER_MS)
#define RETRY_NS (50 * NS_PER_MS)

enum { EVENTS_PER_TURN = 64, LAST_CLOSE_WAIT_MS = 100, TIMER_EVENT = 0 };

/* Guards all of this library's state. */
static struct mutex lock = MUTEX_INIT(MUTEX_BRIDGES);

/*
 * Held while a bridge's descriptors are opened or closed, and by fork(), so that a child can close
 * them all. fork() cannot take @lock, because the thread that forks an heir holds that already.
 */
static struct mutex fork_lock = MUTEX_INIT(MUTEX_BRIDGE_FDS);

static _Thread_local struct {
	bool holds_lock, is_service, is_forking_heir;
	int saved_errno, cancel_state;
} thread;

struct list polled_bridges = LIST_INIT(polled_bridges);
static struct list all_bridges = LIST_INIT(all_bridges), retries = LIST_INIT(retries);
static struct table by_id;
static _Atomic int unlocked_uses; /* incremented only under the lock */

/*
 * The process that owns the bridges, in a page that reads as zeros in a child of any kind of fork.
 * A child of vfork() shares the page but not the descriptors, so only its pid tells it apart.
 */
static _Atomic pid_t *_Atomic owner;

/* The repoll set and the timer exist while there are bridges. */
static _Atomic int set = -1;
static int timer = -1;
static uint64_t timer_deadline_ns; /* 0 while the timer is stopped */
static uint64_t period_end_ns, retry_ns;

_Atomic unsigned polling_period = 1;

/* A signal handler may use a socket, exit, or never return, so none may run inside the lock. */
static void take_lock(void)
{
	assert(!thread.holds_lock);
	thread.saved_errno = errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &thread.cancel_state);
	mutex_lock(&lock);
	thread.holds_lock = true;
}

void bridges_lock(void)
{
	handlers_block();
	take_lock();
}

/* After the last bridge we keep no descriptor, so that the program may close them all. */
void bridges_unlock(void)
{
	int idle_set = list_is_empty(&all_bridges) ? atomic_exchange(&set, -1) : -1;

	if (idle_set >= 0) {
		repoll_ctl(idle_set, EPOLL_CTL_DEL, timer, NULL);
		descriptor_close(timer);
		timer_deadline_ns = 0;
		unlocked_uses++;
	}
	mutex_unlock(&lock);
	if (idle_set >= 0) {
		handlers_block();
		if (!thread.is_service)
			rfcntl(-1, RSOCKET_AWAIT_DELIVERY, LAST_CLOSE_WAIT_MS);
		rclose(idle_set);
		unlocked_uses--;
	}
	thread.holds_lock = false;
	pthread_setcancelstate(thread.cancel_state, NULL);
	errno = thread.saved_errno;
	handlers_resume();
}

void bridges_pause(void)
{
	mutex_unlock(&lock);
}

void bridges_resume(void)
{
	mutex_lock(&lock);
}

bool bridges_are_locked_by_caller(void)
{
	return thread.holds_lock;
}

void bridges_begin_unlocked_use(void)
{
	bridges_lock();
	unlocked_uses++;
	bridges_unlock();
}

void bridges_end_unlocked_use(void)
{
	unlocked_uses--;
}

bool bridges_have_unlocked_use(void)
{
	return unlocked_uses > 0;
}

int bridges_await_delivery(int timeout_ms)
{
	int result;

	if (thread.holds_lock)
		return -EDEADLK;
	bridges_begin_unlocked_use();
	result = sys_result(rfcntl(-1, RSOCKET_AWAIT_DELIVERY, timeout_ms));
	bridges_end_unlocked_use();
	return result;
}

bool bridges_were_used(void)
{
	return owner && *owner && *owner == getpid();
}

bool bridges_are_running(void)
{
	return set >= 0 && bridges_were_used();
}

bool bridges_enter_for_data(void)
{
	if (thread.holds_lock || set < 0 || !*owner)
		return false;
	handlers_defer();
	take_lock();
	return true;
}

bool bridges_enter(void)
{
	if (!bridges_were_used() || !bridges_enter_for_data())
		return false;
	handlers_block();
	return true;
}

struct bridge *bridge_find(uint64_t id)
{
	struct table_node *node = table_find(&by_id, id);

	assert(thread.holds_lock);
	return node ? container_of(node, struct bridge, by_id) : NULL;
}

bool bridge_is_open(const struct bridge *bridge)
{
	return !(poll_now(bridge->end, 0) & POLLHUP);
}

struct bridge *bridge_enter(int fd)
{
	uint64_t id = hint_verify(fd);
	struct bridge *bridge;

	if (!id || !bridges_enter_for_data())
		return NULL;
	bridge = bridge_find(id);
	if (!bridge)
		bridges_unlock();
	return bridge;
}

void bridges_each(bool (*test)(const struct bridge *bridge), void (*visit)(struct bridge *bridge))
{
	list_for_each_entry(struct bridge, bridge, &all_bridges, in_all)
		if (test(bridge))
			visit(bridge);
}

bool bridges_any(bool (*test)(const struct bridge *bridge))
{
	list_for_each_entry(struct bridge, bridge, &all_bridges, in_all)
		if (test(bridge))
			return true;
	return false;
}

/* Events */

void bridge_await(struct bridge *bridge, enum bridge_fd which, uint32_t events)
{
	const int fds[] = { bridge->end, bridge->rsocket, bridge->tcp };
	int op = !events ? EPOLL_CTL_DEL : bridge->awaited[which] ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
	struct epoll_event event = { events, { .u64 = bridge->by_id.key } };

	if (events == bridge->awaited[which])
		return;
	if (repoll_ctl(set, op, fds[which], &event) && events)
		bridge_retry_later(bridge);
	else
		bridge->awaited[which] = events;
}

static void wake_within(uint64_t delay_ns)
{
	uint64_t deadline_ns = clock_now_ns() + delay_ns;

	if ((timer_deadline_ns && timer_deadline_ns <= deadline_ns) || !descriptor_is_ours(timer))
		return;
	timer_deadline_ns = deadline_ns;
	timerfd_settime(timer, 0, &(struct itimerspec){ .it_value = clock_timespec(delay_ns) },
			NULL);
}

void bridge_retry_later(struct bridge *bridge)
{
	if (!list_is_linked(&bridge->in_retries))
		list_append(&retries, &bridge->in_retries);
	wake_within(RETRY_NS);
}

void bridge_start_polling(struct bridge *bridge)
{
	bridge->read_period = polling_period;
	if (list_is_linked(&bridge->in_polled) || bridge->filler)
		return;
	list_append(&polled_bridges, &bridge->in_polled);
	bridge_await(bridge, BRIDGE_RSOCKET, 0);
	wake_within(TICK_NS);
}

void bridges_stop_polling(void)
{
	polling_period++;
	for (struct list *node; (node = list_pop(&polled_bridges));) {
		struct bridge *bridge = container_of(node, struct bridge, in_polled);

		bridge->poll(bridge);
	}
}

/* Returns how many were polled. One that is no longer being read is polled for the last time. */
static unsigned poll_each(poll_shortcut *shortcut, void *argument)
{
	unsigned count = 0;

	list_for_each_entry(struct bridge, bridge, &polled_bridges, in_polled) {
		if (polling_period - bridge->read_period > 1)
			list_remove(&bridge->in_polled);
		if (!list_is_linked(&bridge->in_polled) || !shortcut || !shortcut(bridge, argument))
			bridge->poll(bridge);
		count++;
	}
	return count;
}

static void tick(void)
{
	struct list due = LIST_INIT(due);
	uint64_t now_ns = clock_now_ns();

	timer_deadline_ns = 0;
	if (now_ns >= period_end_ns) {
		period_end_ns = now_ns + POLLING_PERIOD_NS;
		polling_period++;
	}
	if (now_ns >= retry_ns) {
		retry_ns = now_ns + RETRY_NS;
		list_move_all(&due, &retries);
	}
	for (struct list *node; (node = list_pop(&due));) {
		struct bridge *bridge = container_of(node, struct bridge, in_retries);

		bridge->serve(bridge);
	}
	if (!list_is_empty(&polled_bridges))
		wake_within(TICK_NS);
	else if (!list_is_empty(&retries))
		wake_within(RETRY_NS);
}

/* An early tick postpones the timer, so the service thread sleeps while the program polls. */
unsigned bridges_poll(poll_shortcut *shortcut, void *argument)
{
	unsigned count = poll_each(shortcut, argument);

	if (count && timer_deadline_ns < clock_now_ns() + TICK_NS * 3 / 4 && bridges_were_used())
		tick();
	return count;
}

void bridges_serve_ready(void)
{
	struct epoll_event events[EVENTS_PER_TURN];
	int count = repoll_wait(set, events, EVENTS_PER_TURN, 0);

	for (int i = 0; i < count; i++) {
		struct bridge *bridge = bridge_find(events[i].data.u64);

		if (bridge) {
			bridge->serve(bridge);
		} else if (events[i].data.u64 == TIMER_EVENT) {
			sys_own(read, timer, &(uint64_t){ 0 }, sizeof(uint64_t));
			poll_each(NULL, NULL);
			tick();
		}
	}
}

static void serve_in_background(void)
{
	thread.is_service = true;
	if (!bridges_enter_for_data())
		return;
	bridges_serve_ready();
	bridges_unlock();
}

static int become_owner(void)
{
	if (!owner) {
		void *page = mmap(NULL, sizeof(*owner), PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (page == MAP_FAILED)
			return -errno;
		madvise(page, sizeof(*owner), MADV_WIPEONFORK);
		owner = page;
	}
	*owner = getpid();
	return 0;
}

/* After a failure there is still no bridge, so bridges_unlock() closes what this has opened. */
int bridges_start(void)
{
	int err;

	if (set >= 0)
		return 0;
	err = become_owner();
	if (err)
		return err;
	timer = -1;
	set = repoll_create(O_CLOEXEC | RSOCKET_HIDDEN);
	if (set < 0)
		return -errno;
	timer = descriptor_adopt(sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (timer < 0)
		return timer;
	err = -repoll_ctl(set, EPOLL_CTL_ADD, timer,
			  &(struct epoll_event){ EPOLLIN, { .u64 = TIMER_EVENT } });
	return err ? err : sys_result(rfcntl(set, RSOCKET_SET_CALLBACK, serve_in_background));
}

/* Lifetime */

static int open_ends(struct bridge *bridge,
		     int (*hand_over)(struct bridge *bridge, int program_end, void *argument),
		     void *argument)
{
	int ends[2], err = sys(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
	uint64_t id;

	if (err)
		return err;
	bridge->end = descriptor_adopt(ends[0]);
	id = socket_id(ends[1]);
	err = id ? label_write(ends[1], &bridge->label) : -ENOPROTOOPT;
	if (!err)
		err = hand_over(bridge, ends[1], argument);
	sys(close, ends[1]);
	if (err) {
		descriptor_close(bridge->end);
		return err;
	}
	table_insert(&by_id, &bridge->by_id, id);
	list_append(&all_bridges, &bridge->in_all);
	return 0;
}

int bridge_create(const struct bridge *model,
		  int (*hand_over)(struct bridge *bridge, int program_end, void *argument),
		  void *argument, struct bridge **bridge)
{
	int err = bridges_start();

	if (err)
		return err;
	*bridge = malloc(sizeof(**bridge));
	if (!*bridge)
		return -ENOMEM;
	**bridge = *model;
	mutex_lock(&fork_lock);
	err = open_ends(*bridge, hand_over, argument);
	mutex_unlock(&fork_lock);
	if (err)
		free(*bridge);
	return err;
}

void bridge_suspend(struct bridge *bridge)
{
	for (enum bridge_fd which = 0; which < BRIDGE_FD_COUNT; which++)
		bridge_await(bridge, which, 0);
	list_remove(&bridge->in_retries);
	rclose(bridge->rsocket);
	bridge->rsocket = -1;
}

static void close_descriptors(struct bridge *bridge)
{
	if (bridge->label.is_listener)
		descriptor_close(bridge->tcp);
	descriptor_close(bridge->end);
	list_remove(&bridge->in_all);
}

/* Free a bridge. Its rsocket and the repoll set are left alone: they may be another process's. */
static void discard(struct bridge *bridge)
{
	list_remove(&bridge->in_polled);
	list_remove(&bridge->in_retries);
	table_remove(&by_id, &bridge->by_id);
	mutex_lock(&fork_lock);
	close_descriptors(bridge);
	mutex_unlock(&fork_lock);
	free(bridge);
}

/* The RDMA port is freed first, so that a process that binds the TCP port finds both free. */
void bridge_destroy(struct bridge *bridge)
{
	bridge_suspend(bridge);
	discard(bridge);
}

/* Forking */

/* The repoll set and the timer belong to the process on the other side of a fork. */
static void forget_shared_state(void)
{
	if (set >= 0)
		descriptor_close(timer);
	list_init(&polled_bridges);
	list_init(&retries);
	timer_deadline_ns = 0;
	set = -1;
	if (owner)
		*owner = 0;
}

/* Another thread may have been changing the tables, so the child abandons them unread. */
static void forget_in_child(void)
{
	if (!thread.is_forking_heir) {
		list_for_each_entry(struct bridge, bridge, &all_bridges, in_all) {
			close_descriptors(bridge);
			free(bridge);
		}
		forget_shared_state();
		mutex_reset(&lock);
		by_id = (struct table){ 0 };
	}
	unlocked_uses = 0;
	/* With hints, read() and write() would call getsockopt(), which a sandbox may forbid. */
	hints_clear();
}

static int fork_once(enum inheritance inheritance)
{
	int pid;

	thread.is_forking_heir = true;
	pid = sys_result(inheritance == HEIR_GETS_CONNECTIONS ? rfcntl(-1, RSOCKET_FORK) : fork());
	thread.is_forking_heir = false;
	return pid;
}

/* The first child forks the heir and exits, so that the heir is no child of ours. */
int bridges_fork(enum inheritance inheritance)
{
	int pid = fork_once(inheritance), heir = pid ? 0 : fork_once(inheritance);

	if (heir < 0)
		log_warn("cannot keep sockets open in the background: %s", strerror(-heir));
	if (heir)
		sys(exit_group, EXIT_SUCCESS);
	if (pid < 0)
		return pid;
	if (pid)
		waitpid(pid, NULL, 0);
	if ((inheritance == HEIR_GETS_LISTENERS) == (pid == 0)) {
		bridges_each(is_connection, discard);
		forget_shared_state();
	} else {
		bridges_each(is_listener, discard);
		*owner = getpid();
	}
	return MIN(pid, 1);
}

ON_FORK(FORK_BRIDGES)
{
	if (phase == FORK_IN_CHILD)
		forget_in_child();
	if (phase == FORK_PREPARE)
		mutex_lock(&fork_lock);
	else
		mutex_unlock(&fork_lock);
}
