#include "host/nic_list.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

/* The name becomes a file's name, in sysfs and in /dev/infiniband. */
static const char *read_device(struct nic_names *names, const char *text, size_t length)
{
	if (length >= sizeof(names->device) || !strspn(text, LETTERS_AND_DIGITS) ||
	    strspn(text, LETTERS_AND_DIGITS "_.-") != length)
		return "a device's name is 1 to 63 letters, digits and _.- and starts with a "
		       "letter "
		       "or digit";
	memcpy(names->device, text, length);
	if (strncmp(text, "uverbs", strlen("uverbs")) == 0 || strcmp(names->device, "rdma_cm") == 0)
		return "that name is reserved for the kernel's device nodes";
	return NULL;
}

static const char *read_interface(struct nic_names *names, const char *text, size_t length)
{
	if (!length || length >= sizeof(names->interface) || strcspn(text, "=:/ \t\n") < length)
		return "expected the name of a network interface, such as eth0";
	memcpy(names->interface, text, length);
	return NULL;
}

static const char *read_item(struct nic_list *list, const char *text, size_t length)
{
	const char *equals = memchr(text, '=', length), *interface = equals ? equals + 1 : text;
	const char *reason = NULL;
	struct nic_names names = { 0 };

	if (list->count == MAX_NICS)
		return "there can be at most 16 devices";
	if (equals)
		reason = read_device(&names, text, equals - text);
	else
		snprintf(names.device, sizeof(names.device), "urcm%u", list->count);
	if (!reason)
		reason = read_interface(&names, interface, text + length - interface);
	for (unsigned i = 0; !reason && i < list->count; i++)
		if (strcmp(list->entries[i].device, names.device) == 0)
			reason = "an earlier device has the same name";
	if (!reason)
		list->entries[list->count++] = names;
	return reason;
}

const char *nic_list_read(struct nic_list *list, const char *text, const char **item)
{
	for (*item = text;; ++*item) {
		size_t length = strcspn(*item, ",");
		const char *reason = read_item(list, *item, length);

		if (reason || !(*item)[length])
			return reason;
		*item += length;
	}
}
