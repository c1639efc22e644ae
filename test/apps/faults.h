/* Shared by the test programs and the library that tests preload. */

#ifndef TEST_FAULTS_H_
#define TEST_FAULTS_H_

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define MARKER "PATIENT-4711-IS-POSITIVE"

#define EXPORT      __attribute__((visibility("default")))
#define NEXT(_name) ((__typeof__(&(_name)))dlsym(RTLD_NEXT, #_name))

static inline bool fault_is(const char *name)
{
    const char *fault = getenv("TEST_FAULT");

    return (fault != NULL) && (strcmp(fault, name) == 0);
}

#endif
