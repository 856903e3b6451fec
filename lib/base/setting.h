/*
 * The settings in the environment that are a number, or one of a few words. Letter case and
 * surrounding space make no difference.
 */
#pragma once

#include "base/util.h"

enum setting_id {
	SETTING_LOG,
	SETTING_LINK,
	SETTING_LOOPBACK_DEVICE,
	SETTING_CM_RETRIES,
	SETTING_LOCAL_CM_TIMEOUT,
	SETTING_REMOTE_CM_TIMEOUT,
	SETTING_STARTING_PSN,
	SETTING_CONNECT_DEADLINE_MS,
	SETTING_KEEPALIVE_MS,
	SETTING_SUMMARY,
	SETTING_REQUIRE_TRAFFIC,
	SETTING_FAILOVER,
	SETTING_CM_PORT,
	SETTING_CHAOS, /* the seed. With "off" there is no value, and "on" draws and prints one */
	SETTING_TIME_SCALE, /* in thousandths */
	SETTING_HALT_ON_ERROR,
	SETTING_COUNT
};

/* A word's value is its place among the words. */
struct setting {
	const char *variable;
	uint32_t max;
	const char *words[4];
};

extern const struct setting settings[SETTING_COUNT];

struct setting_text {
	char text[64];
};

/* What a value has to be, for a message. */
struct setting_text setting_expects(enum setting_id id);

/* These return false, and leave *value alone, if there is no valid value. */
bool setting_parse(enum setting_id id, const char *text, uint32_t *value);
/* Reads the environment, and reports an invalid value on standard error. */
bool setting_read(enum setting_id id, uint32_t *value);

enum seed_choice { SEED_NONE, SEED_GIVEN, SEED_DRAWN };

/* Read a value of SETTING_CHAOS. 0 and 1 are seeds, and for "on" a random seed is drawn. */
enum seed_choice setting_choose_seed(const char *text, uint32_t *seed);
