/*
 * Runs an exported library on the cases in one file, and writes the outputs to another.
 *
 *     runner LIBRARY PREFIX WEIGHTS THREADS IN OUT
 *
 * A tensor is stored as the words of its struct that come before `data`, and then its bytes. With LINKED defined as
 * a prefix, the library is linked in and is not opened.
 */
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coldpress.h"

#define HEAD offsetof(coldpress_tensor, data)

#ifdef LINKED
#define JOINED(prefix, name) prefix##_##name
#define NAMED(prefix, name) JOINED(prefix, name)
#define FIND(name) extern __typeof__(coldpress_##name) NAMED(LINKED, name); \
    __typeof__(coldpress_##name) *name##_ = NAMED(LINKED, name)
#else
#define FIND(name) __typeof__(coldpress_##name) *name##_ = find(arguments[1], arguments[2], #name)

static void *find(const char *path, const char *prefix, const char *name) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s_%s", prefix, name);
    void *library = dlopen(path, RTLD_NOW), *found = library ? dlsym(library, symbol) : NULL;
    if (!found) {
        fprintf(stderr, "%s\n", dlerror());
        exit(100);
    }
    return found;
}
#endif

int main(int count, char **arguments) {
    if (count != 7) return 100;
    FIND(description); FIND(input_count); FIND(output_count); FIND(create); FIND(run); FIND(reserve);
    FIND(last_error); FIND(free);
    FILE *in = fopen(arguments[5], "rb"), *out = fopen(arguments[6], "wb");
    int64_t cases, given, wanted = output_count_();
    if (!in || !out || fread(&cases, 8, 1, in) != 1) return 100;

    coldpress_model *model;
    int is_embedded = strstr(description_(), "\"file\": null}") != NULL;
    int status = create_(&model, is_embedded ? NULL : arguments[3], atoi(arguments[4]));
    coldpress_tensor *inputs = calloc(input_count_() + 1, sizeof *inputs), *outputs = calloc(wanted + 1, sizeof *outputs);
    while (!status && cases--) {
        if (fread(&given, 8, 1, in) != 1 || given != input_count_()) {
            fprintf(stderr, "the model has %d inputs\n", input_count_());
            return COLDPRESS_BAD_ARGUMENT;
        }
        for (coldpress_tensor *each = inputs; each < inputs + given; each++) {
            if (fread(each, HEAD, 1, in) != 1) return 100;
            void *data = malloc(each->bytes); /* exactly, so that Valgrind sees a read past the end */
            if (fread(data, 1, each->bytes, in) != (size_t)each->bytes) return 100;
            each->data = data;
        }
        status = run_(model, inputs, given, outputs, wanted);
        if (status == COLDPRESS_NOT_RESERVED && !(status = reserve_(model, inputs, given)))
            status = run_(model, inputs, given, outputs, wanted);
        fwrite(&wanted, 8, 1, out);
        for (coldpress_tensor *each = outputs; !status && each < outputs + wanted; each++) {
            fwrite(each, HEAD, 1, out);
            if (each->bytes) fwrite(each->data, 1, each->bytes, out);
        }
        for (int64_t number = 0; number < given; number++) free((void *)inputs[number].data);
    }
    if (status) fprintf(stderr, "%s\n", last_error_(model));
    free_(model), free(inputs), free(outputs), fclose(in), fclose(out);
    return status;
}
