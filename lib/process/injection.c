#include "process/injection.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "wire/packet.h"

static const char *const names[INJECT_PLAN] = {
	[INJECT_PORT_DOWN] = "port-down",
	[INJECT_PORT_UP] = "port-up",
	[INJECT_FATAL] = "fatal",
	[INJECT_REMOVAL] = "remove",
	[INJECT_ADDR_CHANGE] = "addr-change",
	[INJECT_UNREACHABLE] = "unreachable",
	[INJECT_QP_ERROR] = "qp-error",
	[INJECT_CUT] = "cut",
};

static const char *read_qpn(const char *text, uint32_t *qpn)
{
	static const char complaint[] = "expected = and a QP number, as urcm ls shows it";
	unsigned long long number;
	char *rest;

	if (!text || !isdigit((unsigned char)*text))
		return complaint;
	number = strtoull(text, &rest, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	*qpn = number;
	return *rest || number > QPN_MASK ? complaint : NULL;
}

static const char *read_plan(const char *text, struct fault_plan *plan)
{
	const char *item,
		*complaint = strcmp(text, "none") == 0 ? NULL : fault_plan_read(plan, text, &item);

	if (complaint && !strchr(text, '='))
		return "expected port-down, port-up, fatal, remove, addr-change, unreachable, "
		       "qp-error=QPN, cut=QPN, none, or the faults of urcm run --fault";
	return complaint;
}

const char *injection_read(struct injection *injection, const char *text)
{
	size_t length = strcspn(text, "=");
	const char *value = text[length] ? &text[length + 1] : NULL;
	enum injection_kind kind = 0;

	while (kind < INJECT_PLAN &&
	       (strlen(names[kind]) != length || strncmp(text, names[kind], length) != 0))
		kind++;
	*injection = (struct injection){ kind };
	if (kind == INJECT_PLAN)
		return read_plan(text, &injection->plan);
	if (kind >= INJECT_QP_ERROR)
		return read_qpn(value, &injection->qpn);
	injection->device = value;
	return value && !*value ? "expected a device's name after =" : NULL;
}
