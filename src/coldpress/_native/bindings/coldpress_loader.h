/*
 * Opens a library that Coldpress exported by its path, from C or C++. The bindings for other languages are built on it.
 *
 *     coldpress_session session;
 *     if (coldpress_open(&session, "model.so", NULL, 0, NULL) || coldpress_call(&session, inputs, 1))
 *         puts(session.error);
 *     else
 *         use(session.outputs[0].data);
 *     coldpress_close(&session);
 */
#ifndef COLDPRESS_LOADER_H
#define COLDPRESS_LOADER_H

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "coldpress.h"

typedef struct coldpress_functions {
    int32_t (*interface_version)(void);
    const char *(*description)(void);
    int32_t (*input_count)(void);
    int32_t (*output_count)(void);
    int32_t (*describe_input)(int32_t, coldpress_tensor *, const char **);
    int32_t (*describe_output)(int32_t, coldpress_tensor *, const char **);
    int32_t (*create)(coldpress_model **, const char *, int32_t);
    int32_t (*run)(coldpress_model *, const coldpress_tensor *, int32_t, coldpress_tensor *, int32_t);
    int32_t (*reserve)(coldpress_model *, const coldpress_tensor *, int32_t);
    const char *(*last_error)(const coldpress_model *);
    int32_t (*release)(coldpress_model *);
} coldpress_functions;

/* The functions of a library that is linked in, as an initializer. */
#define COLDPRESS_LINKED(prefix)                                                                     \
    {prefix##_interface_version, prefix##_description, prefix##_input_count, prefix##_output_count, \
     prefix##_describe_input, prefix##_describe_output, prefix##_create, prefix##_run,              \
     prefix##_reserve, prefix##_last_error, prefix##_free}

/* A library with one instance, for one thread at a time. */
typedef struct coldpress_session {
    coldpress_functions functions;
    void *handle;
    coldpress_model *model;
    coldpress_tensor *outputs; /* of the last call, until the next */
    int32_t output_count;
    char error[2048];
} coldpress_session;

/* It may be called again, and after a failure to open. */
static inline void coldpress_close(coldpress_session *session) {
    if (session->model) session->functions.release(session->model);
    if (session->handle) dlclose(session->handle);
    free(session->outputs);
    session->model = NULL, session->handle = NULL, session->outputs = NULL;
}

static inline int32_t coldpress_fail_(coldpress_session *session, int32_t status, const char *what, const char *why) {
    snprintf(session->error, sizeof session->error, "%.1000s%s%.1000s", what ? what : "", what ? ": " : "", why);
    coldpress_close(session);
    return status;
}

/* `beside` is tried if the library turns out to want weights, and none are given. */
static inline int32_t coldpress_start_(coldpress_session *session, const char *weights, const char *beside,
                                       int32_t threads) {
    const coldpress_functions *own = &session->functions;
    if (own->interface_version() != COLDPRESS_INTERFACE_VERSION)
        return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, NULL, "the library has another version of the interface");
    session->output_count = own->output_count();
    session->outputs = (coldpress_tensor *)calloc((size_t)session->output_count + 1, sizeof(coldpress_tensor));
    if (!session->outputs) return coldpress_fail_(session, COLDPRESS_NO_MEMORY, NULL, "there is not enough memory");
    int32_t status = own->create(&session->model, weights, threads);
    if (status == COLDPRESS_BAD_WEIGHTS && !weights) status = own->create(&session->model, weights = beside, threads);
    if (status) coldpress_fail_(session, status, status == COLDPRESS_BAD_WEIGHTS ? weights : NULL, own->last_error(NULL));
    return status;
}

/* For a library that is linked in. */
static inline int32_t coldpress_attach(coldpress_session *session, coldpress_functions functions, const char *weights,
                                       int32_t threads) {
    memset(session, 0, sizeof *session);
    session->functions = functions;
    return coldpress_start_(session, weights, NULL, threads);
}

/* Loading a truncated library would crash. Its table of sections comes last. */
static inline int coldpress_is_whole_(const char *path, const struct stat *about) {
    uint64_t head[8] = {0};
    FILE *file = S_ISREG(about->st_mode) ? fopen(path, "rb") : NULL;
    size_t count = file ? fread(head, sizeof head, 1, file) : 0;
    if (file) fclose(file);
    return count && !memcmp(head, "\177ELF", 4) && head[5] + 64 * (head[7] >> 32 & 0xffff) <= (uint64_t)about->st_size;
}

/*
 * A `path` that is no file is left to the system's search. `weights` may be NULL, and is then the path with ".weights"
 * if the library has a side file. `prefix` may be NULL for the usual one.
 */
static inline int32_t coldpress_open(coldpress_session *session, const char *path, const char *weights, int32_t threads,
                                     const char *prefix) {
    static const char *const names[] = {"interface_version", "description", "input_count", "output_count",
        "describe_input", "describe_output", "create", "run", "reserve", "last_error", "free"};
    char text[4400] = "";
    struct stat about;
    memset(session, 0, sizeof *session);
    if (!path || !*path || strlen(path) > 4096)
        return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, NULL, "the library's path is empty or too long");
    if (!stat(path, &about)) {
        if (!coldpress_is_whole_(path, &about))
            return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, path, "this is not a whole shared library");
        /* For a name that it has seen, dlopen gives back the file that was there before. So the name spells the inode. */
        strcat(text, *path == '/' ? "/" : "./");
        for (uint64_t bits = about.st_ino; bits; bits >>= 1) strcat(text, bits & 1 ? "./" : "/");
    }
    size_t spelling = strlen(text);
    if (!(session->handle = dlopen(strcat(text, path), RTLD_NOW | RTLD_LOCAL))) {
        const char *cause = dlerror();
        return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, NULL, cause + (strncmp(cause, text, spelling) ? 0 : spelling));
    }
    void *found[sizeof names / sizeof *names];
    for (size_t number = 0; number < sizeof names / sizeof *names; number++) {
        snprintf(text, sizeof text, "%.100s_%s", prefix ? prefix : "coldpress", names[number]);
        if (!(found[number] = dlsym(session->handle, text)))
            return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, path,
                                   strcat(text, " is not in it; give the prefix that it was exported with"));
    }
    memcpy(&session->functions, found, sizeof found);
    snprintf(text, sizeof text, "%.4096s.weights", path);
    return coldpress_start_(session, weights, text, threads);
}

/* Runs, after reserving more memory if that is needed. */
static inline int32_t coldpress_call(coldpress_session *session, const coldpress_tensor *inputs, int32_t count) {
    const coldpress_functions *own = &session->functions;
    if (!session->model) return coldpress_fail_(session, COLDPRESS_BAD_ARGUMENT, NULL, "the model has been closed");
    int32_t status = own->run(session->model, inputs, count, session->outputs, session->output_count);
    if (status == COLDPRESS_NOT_RESERVED && !(status = own->reserve(session->model, inputs, count)))
        status = own->run(session->model, inputs, count, session->outputs, session->output_count);
    snprintf(session->error, sizeof session->error, "%s", own->last_error(session->model));
    return status;
}

#endif
