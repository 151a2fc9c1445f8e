// A stand-in for Apple's header. Signposts go to the file that the stand-in xctrace names.
// As with Apple's macros, a name or a format that is not a literal does not compile.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef const char *os_log_t;
typedef uint64_t os_signpost_id_t;

#define os_log_create(subsystem, category) subsystem "\t" category
#define os_signpost_interval_begin(log, id, name, format, text) \
    emit(log, "Begin", id, "" name, __builtin_strcmp("" format, "%{public}s") ? "<private>" : text)
#define os_signpost_interval_end(log, id, name) emit(log, "End", id, "" name, "")

static os_signpost_id_t os_signpost_id_generate(os_log_t log) {
    static os_signpost_id_t last;
    return ++last;
}

static void emit(os_log_t log, const char *kind, uint64_t id, const char *name, const char *text) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    FILE *file = fopen(getenv("STANDIN_SIGNPOSTS"), "a");
    fprintf(file, "%s\t%s\t%lld\t%llu\t%s\t%s\n", log, kind,
            now.tv_sec * 1000000000LL + now.tv_nsec, (unsigned long long)id, name, text);
    fclose(file);
}
