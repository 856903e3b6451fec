#include "harness.h"

#include <errno.h>
#include <stdlib.h>

/* Only a hang takes this long. The longest test takes 45 s, or minutes on a crowded host. */
enum { TIMEOUT_S = 600 };

static Suite *suite;

/* Each test is a case of its own. CK_RUN_CASE=name picks it, and CK_EXCLUDE_TAGS=name omits it. */
void harness_add(const TTest *test, int count)
{
	TCase *tcase = tcase_create(test->name);

	if (!suite)
		suite = suite_create(program_invocation_short_name);
	tcase_set_tags(tcase, test->name);
	tcase_set_timeout(tcase, TIMEOUT_S);
	tcase_add_loop_test(tcase, test, 0, count);
	suite_add_tcase(suite, tcase);
}

int main(void)
{
	SRunner *runner = srunner_create(suite);
	int failed;

	srunner_run_all(runner, CK_ENV);
	failed = srunner_ntests_failed(runner) || !srunner_ntests_run(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
