#include "base/failures.h"

#include <errno.h>

#include "base/items.h"
#include "base/names.h"

enum { LARGEST_ERRNO = 4095 };

/* Calls read these without a lock, while urcm inject may be replacing them. */
static struct {
	_Atomic uint32_t turn;
	_Atomic int error;
	_Atomic uint64_t count;
} planned[FAILURE_KIND_COUNT];

static atomic_bool includes_requests;

/* Reading */

#define ERROR(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}

/* glibc has a table of these only from 2.32 on. */
static const struct {
	const char *name;
	int number;
} errors[] = {
	ERROR(EACCES),	    ERROR(EADDRINUSE), ERROR(EADDRNOTAVAIL), ERROR(EAFNOSUPPORT),
	ERROR(EAGAIN),	    ERROR(EBADF),      ERROR(EBUSY),	     ERROR(ECONNREFUSED),
	ERROR(ECONNRESET),  ERROR(EEXIST),     ERROR(EFAULT),	     ERROR(EHOSTUNREACH),
	ERROR(EINTR),	    ERROR(EINVAL),     ERROR(EIO),	     ERROR(EMFILE),
	ERROR(ENETUNREACH), ERROR(ENODATA),    ERROR(ENODEV),	     ERROR(ENOENT),
	ERROR(ENOMEM),	    ERROR(ENOSPC),     ERROR(ENOSYS),	     ERROR(ENOTSUP),
	ERROR(EOPNOTSUPP),  ERROR(EPERM),      ERROR(EREMOTEIO),     ERROR(ETIMEDOUT),
};

static bool read_errno_name(const char **text, int *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		if (item_read_name(text, errors[i].name)) {
			*error = errors[i].number;
			return true;
		}
	}
	return false;
}

static bool read_errno(const char **text, int *error)
{
	uint64_t number;

	if (!item_read_number(text, 1, LARGEST_ERRNO, &number))
		return read_errno_name(text, error);
	*error = (int)number;
	return true;
}

static bool read_turn(const char **text, struct failure *failure)
{
	uint64_t turn = FAILURE_EVERY;

	if (!item_read_name(text, "all") && !item_read_number(text, 1, FAILURE_EVERY - 1, &turn))
		return false;
	failure->turn = turn;
	return true;
}

static const char *read_call(const char **text, struct failure_plan *plan)
{
	enum call call = 0;
	struct failure *failure;

	while (call < CALL_COUNT && !item_read_name(text, call_name(call)))
		call++;
	if (call == CALL_COUNT)
		return "expected a verbs or CM call that can fail, such as ibv_reg_mr";
	failure = &plan->of[call];
	*failure = (struct failure){ 1, ENOMEM };
	if (!item_read_word(text, ":") || read_errno_name(text, &failure->error))
		return NULL;
	if (!read_turn(text, failure))
		return "expected a turn from 1, or all, or an errno's name, after the colon";
	return !item_read_word(text, ":") || read_errno(text, &failure->error)
		       ? NULL
		       : "expected an errno, such as EINVAL or 22";
}

static const char *read_request(const char **text, struct failure *failure)
{
	static const char prefix[] = "IBV_WC_";

	item_read_word(text, prefix);
	for (int status = IBV_WC_LOC_LEN_ERR; status <= IBV_WC_GENERAL_ERR; status++) {
		const char *name = wc_status_name(status);

		if (item_read_word(&name, prefix) && item_read_name(text, name)) {
			*failure = (struct failure){ 1, status };
			return !item_read_word(text, ":") || read_turn(text, failure)
				       ? NULL
				       : "expected a turn from 1, or all, after the colon";
		}
	}
	return "expected a completion's error status, such as RETRY_EXC_ERR";
}

const char *failure_read(const char **text, struct failure_plan *plan)
{
	unsigned kind = item_read_word(text, "-send")	? FAILURE_SEND
			: item_read_word(text, "-recv") ? FAILURE_RECV
							: 0;

	if (!item_read_word(text, "="))
		return "expected fail=, fail-send= or fail-recv=";
	return kind ? read_request(text, &plan->of[kind]) : read_call(text, plan);
}

/* Counting */

bool failures_set(const struct failure_plan *plan)
{
	bool fails = false;

	for (unsigned kind = 0; kind < FAILURE_KIND_COUNT; kind++) {
		planned[kind].turn = 0;
		planned[kind].count = 0;
		planned[kind].error = plan->of[kind].error;
		planned[kind].turn = plan->of[kind].turn;
		fails |= plan->of[kind].turn != 0;
	}
	if (plan->of[FAILURE_SEND].turn || plan->of[FAILURE_RECV].turn)
		includes_requests = true;
	return fails;
}

bool failures_include_requests(void)
{
	return includes_requests;
}

int failures_take(unsigned kind)
{
	uint32_t turn = planned[kind].turn;

	return turn == FAILURE_EVERY || (turn && ++planned[kind].count == turn)
		       ? planned[kind].error
		       : 0;
}
