/* The series of supervised runs that urcm run's options can ask for. Each ends this process. */
#pragma once

/* @become_program is as in struct supervision. */
_Noreturn void series_run_once(int (*become_program)(void));

/* --repeat: one run for each seed, until one fails. */
_Noreturn void series_repeat(int (*become_program)(void));

/* --sweep: a run that counts the set-up calls, and then one run with a fault for each of them. */
_Noreturn void series_sweep(int (*become_program)(void));
