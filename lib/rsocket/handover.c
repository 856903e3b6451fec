#include "rsocket/handover.h"

#include "api/backend.h"
#include "base/postpone.h"
#include "rsocket/service.h"

static _Thread_local bool is_forking;

bool handover_is_forking(void)
{
	return is_forking;
}

static void look_for_visible(struct rsocket *socket, void *is_found)
{
	*(bool *)is_found |= !socket->is_hidden;
}

int handover_pause(void)
{
	bool has_visible = false;
	int err;

	if (call_is_reentrant() || !sockets_each(look_for_visible, &has_visible) || has_visible)
		return -EBUSY;
	err = service_pause();
	if (err)
		return err;
	err = backend_pause();
	if (err)
		service_resume();
	return err;
}

int handover_fork(void)
{
	int pid;

	is_forking = true;
	pid = backend_fork();
	is_forking = false;
	if (pid > 0) {
		sockets_disown();
		service_forget();
	}
	return pid;
}

int handover_resume(void)
{
	return backend_resume() ?: service_resume();
}
