/* Tests that enter themselves in their program's suite. Check runs each in a process of its own. */
#pragma once

#include <check.h>

void harness_add(const TTest *test, int count);

/* Runs with _i from 0 to @count - 1. */
#define LOOP_TEST(name, count)                                                                     \
	static const TTest *name;                                                                  \
	__attribute__((constructor)) static void name##_add(void)                                  \
	{                                                                                          \
		harness_add(name, count);                                                          \
	}                                                                                          \
	START_TEST(name)

#define TEST(name) LOOP_TEST(name, 1)

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
