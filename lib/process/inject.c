/* Carrying out urcm inject. */
#include "backend/user/user.h"
#include "carrier/tap/tap.h"
#include "process/injection.h"
#include "verbs/calls.h"

static const char *harm_devices(const struct injection *injection)
{
	static const enum nic_fault faults[] = {
		[INJECT_PORT_DOWN] = NIC_FAULT_PORT_DOWN,
		[INJECT_PORT_UP] = NIC_FAULT_PORT_UP,
		[INJECT_FATAL] = NIC_FAULT_FATAL,
		[INJECT_REMOVAL] = NIC_FAULT_REMOVAL,
		[INJECT_ADDR_CHANGE] = NIC_FAULT_ADDR_CHANGE,
	};
	const char *complaint = "it has no such device";

	for (struct nic *nic = host.nics; nic < host.nics + host.nic_count; nic++) {
		if (nic->is_forced_out ||
		    (injection->device && strcmp(injection->device, nic->names.device) != 0))
			continue;
		if (injection->kind == INJECT_UNREACHABLE)
			hotplug_lose_neighbours(nic);
		else
			host_inject(nic, faults[injection->kind]);
		complaint = NULL;
	}
	if (!complaint && injection->kind == INJECT_PORT_DOWN)
		tap_harm(NULL);
	return complaint;
}

static const char *harm_qp(const struct injection *injection)
{
	struct soft_qp *qp = qp_table_find(injection->qpn);
	const char *complaint = NULL;

	if (!qp)
		return "it has no such QP";
	if (injection->kind == INJECT_CUT)
		tap_harm(NULL);
	shard_lock(qp_shard(qp));
	if (qp->core.attr.qp_state == IBV_QPS_RESET)
		complaint = "that QP is in RESET";
	else if (injection->kind == INJECT_CUT)
		qp->core.endpoint.is_cut = true;
	else
		qp_fail_fatally(&qp->core, "urcm inject has asked for that");
	shard_unlock(qp_shard(qp));
	return complaint;
}

static const char *plan_failures(const struct failure_plan *plan)
{
	int err = 0;

	call_watch_start();
	if (!failures_set(plan))
		return NULL;
	calls_are_watched = true;
	data_shards_lock();
	for_each_qp(qp)
		err = err ?: qp_watch(qp);
	data_shards_unlock();
	for (unsigned i = 0; i < host.nic_count; i++)
		list_for_each_entry(struct soft_context, context, &soft_devices[i].contexts, in_all)
			context_watch_calls(&context->verbs.context);
	return err ? "it is out of memory" : NULL;
}

const char *injection_carry_out(const char *text)
{
	struct injection injection;
	const char *complaint = injection_read(&injection, text);

	if (complaint)
		return complaint;
	log_debug("injecting %s", text);
	if (injection.kind < INJECT_QP_ERROR)
		return harm_devices(&injection);
	if (injection.kind < INJECT_PLAN)
		return harm_qp(&injection);
	tap_harm(&injection.plan);
	return plan_failures(&injection.plan.failures);
}
