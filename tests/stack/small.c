/*
 * Link a program with this file and -Wl,--wrap=main, and it runs on a stack of 16 KiB, the least
 * that a thread can have on x86. So do the children that it forks, and its exit handlers.
 */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

enum { STACK_SIZE = 16 << 10 };

struct arguments {
	int count;
	char **words;
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_main(int argc, char **argv);
int __wrap_main(int argc, char **argv);

static void *run_main(void *argument)
{
	const struct arguments *arguments = argument;

	exit(__real_main(arguments->count, arguments->words));
}

int __wrap_main(int argc, char **argv)
{
	pthread_attr_t attributes;
	pthread_t thread;

	if (!pthread_attr_init(&attributes) &&
	    !pthread_attr_setstacksize(&attributes, MAX(STACK_SIZE, PTHREAD_STACK_MIN)) &&
	    !pthread_create(&thread, &attributes, run_main, &(struct arguments){ argc, argv }))
		pthread_join(thread, NULL);
	/* The thread ends the process, so it has not been started. */
	return EXIT_FAILURE;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
