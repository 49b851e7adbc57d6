/*
 * Misuses and strains the library of `test_robustness.py`, whose files are in the current folder.
 *
 *     robustness SCENARIO [CYCLES]
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

#define WEIGHTS "model.so.weights"
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) check(condition, #condition, __LINE__)
#define REFUSED(call, status, model, words) (given = call, refused(status, model, words, __LINE__))

enum { PICTURES, TOKENS, INPUTS, OUTPUTS = 3, MOST_BATCH = 24, MOST_LENGTH = 20, WORDS = 50, PIXELS = 3 * 9 * 9 };

/* The library's calls for memory come here, to be counted, or to fail. */

static atomic_long allocations, mappings, failing = -1;
static void (*_Atomic on_allocation)(void);

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);

static int may_allocate(void) {
    if (on_allocation) on_allocation();
    if (allocations++ != failing) return 1;
    errno = ENOMEM;
    return 0;
}

void *malloc(size_t bytes) { return may_allocate() ? __libc_malloc(bytes) : NULL; }
void *calloc(size_t count, size_t bytes) { return may_allocate() ? __libc_calloc(count, bytes) : NULL; }

void *mmap(void *place, size_t bytes, int access, int flags, int file, off_t offset) {
    void *start = may_allocate() ? (void *)syscall(SYS_mmap, place, bytes, access, flags, file, offset) : MAP_FAILED;
    mappings += start != MAP_FAILED;
    return start;
}

int munmap(void *start, size_t bytes) {
    mappings--;
    return syscall(SYS_munmap, start, bytes);
}

static void check(int holds, const char *what, int line) {
    if (holds) return;
    fprintf(stderr, "line %d: %s\n", line, what);
    _exit(1);
}

static int given; /* the status, taken before `model` is looked at */

static void refused(int wanted, const coldpress_model *model, const char *words, int line) {
    const char *message = coldpress_last_error(model);
    if (given == wanted && *message && strstr(message, words)) return;
    fprintf(stderr, "line %d: status %d, \"%s\"\n", line, given, message);
    _exit(1);
}

static int entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

typedef struct {
    coldpress_tensor in[INPUTS];
} Inputs;

/* Each is a heap block of just its size, so that Valgrind sees a read past its end. */
static Inputs inputs_of(int64_t batch, int64_t length) {
    float *pixels = malloc(4 * batch * PIXELS);
    int64_t *tokens = malloc(8 * batch * length);
    for (int at = 0; at < batch * PIXELS; at++) pixels[at] = at * 37 % 101 / 50.0f - 1;
    for (int at = 0; at < batch * length; at++) tokens[at] = at * 7 % WORDS;
    return (Inputs){{
        {COLDPRESS_FLOAT32, 4, {batch, 3, 9, 9}, 4 * batch * PIXELS, pixels},
        {COLDPRESS_INT64, 2, {batch, length}, 8 * batch * length, tokens},
    }};
}

static void drop(Inputs inputs) {
    for (int number = 0; number < INPUTS; number++) free((void *)inputs.in[number].data);
}

static coldpress_model *created(int threads) {
    coldpress_model *model;
    CHECK(coldpress_create(&model, WEIGHTS, threads) == COLDPRESS_OK);
    return model;
}

static int run(coldpress_model *model, Inputs inputs) {
    coldpress_tensor outputs[OUTPUTS];
    return coldpress_run(model, inputs.in, INPUTS, outputs, OUTPUTS);
}

/* Of every byte of the outputs. */
static uint64_t digest(coldpress_model *model, Inputs inputs) {
    coldpress_tensor outputs[OUTPUTS];
    uint64_t total = 0;
    CHECK(coldpress_run(model, inputs.in, INPUTS, outputs, OUTPUTS) == COLDPRESS_OK);
    CHECK(!*coldpress_last_error(model));
    for (coldpress_tensor *each = outputs; each < outputs + OUTPUTS; each++)
        for (int64_t at = 0; at < each->bytes; at++) total = total * 1000003 + ((const uint8_t *)each->data)[at];
    return total;
}

static Inputs small, large;
static uint64_t small_answer, large_answer;

static void bad_inputs(void) {
    coldpress_model *model = created(2);
    const int64_t odd[] = {-1, 0, 1000, 1LL << 31, (1LL << 32) + 2, 1LL << 61, (1LL << 62) + 2, INT64_MAX, INT64_MIN};
    for (int number = 0; number < INPUTS; number++) {
        const char *name;
        coldpress_tensor known;
        CHECK(coldpress_describe_input(number, &known, &name) == COLDPRESS_OK && known.shape[0] == -1);
        for (int choice = 0; choice < COUNT(odd); choice++) {
#define WITH(field, status) do { \
                Inputs wrong = small; \
                wrong.in[number].field = odd[choice]; \
                REFUSED(run(model, wrong), status, model, name); \
                REFUSED(coldpress_reserve(model, wrong.in, INPUTS), status, model, name); \
            } while (0)
            WITH(dtype, COLDPRESS_BAD_TYPE);
            WITH(rank, COLDPRESS_BAD_SHAPE);
            WITH(bytes, COLDPRESS_BAD_SHAPE);
            for (int axis = 0; axis < known.rank; axis++) WITH(shape[axis], COLDPRESS_BAD_SHAPE);
        }
        Inputs wrong = small;
        wrong.in[number].data = NULL;
        REFUSED(run(model, wrong), COLDPRESS_BAD_ARGUMENT, model, "null pointer");
        CHECK(coldpress_reserve(model, wrong.in, INPUTS) == COLDPRESS_OK);
        wrong = small, wrong.in[number].bytes--;
        REFUSED(run(model, wrong), COLDPRESS_BAD_SHAPE, model, "bytes");
        wrong = small, wrong.in[number] = large.in[number];
        REFUSED(run(model, wrong), COLDPRESS_BAD_SHAPE, model, "batch");
        CHECK(digest(model, small) == small_answer);
    }
    Inputs too_many = inputs_of(MOST_BATCH + 1, 1);
    REFUSED(run(model, too_many), COLDPRESS_BAD_SHAPE, model, "from 1 to 24, but its size along axis 0 is 25");
    drop(too_many), coldpress_free(model);
}

static void bad_arguments(void) {
    coldpress_model *model = created(1), *none = model;
    coldpress_tensor outputs[OUTPUTS], tensor;
    const int32_t counts[] = {INT32_MIN, -1, 0, 1, 4, INT32_MAX}, indices[] = {INT32_MIN, -1, OUTPUTS, INT32_MAX};
    const int bad = COLDPRESS_BAD_ARGUMENT;
    for (const int32_t *count = counts; count < counts + COUNT(counts); count++) {
        REFUSED(coldpress_run(model, small.in, *count, outputs, OUTPUTS), bad, model, "has 2 inputs");
        REFUSED(coldpress_run(model, small.in, INPUTS, outputs, *count), bad, model, "has 3 outputs");
        REFUSED(coldpress_reserve(model, small.in, *count), bad, model, "has 2 inputs");
    }
    for (const int32_t *index = indices; index < indices + COUNT(indices); index++) {
        REFUSED(coldpress_describe_input(*index, &tensor, NULL), bad, NULL, "index");
        REFUSED(coldpress_describe_output(*index, &tensor, NULL), bad, NULL, "index");
    }
    REFUSED(coldpress_describe_input(INPUTS, &tensor, NULL), bad, NULL, "index");
    REFUSED(coldpress_describe_input(0, NULL, NULL), bad, NULL, "null pointer");
    REFUSED(coldpress_describe_output(0, NULL, NULL), bad, NULL, "null pointer");
    REFUSED(coldpress_create(NULL, WEIGHTS, 1), bad, NULL, "null pointer");
    REFUSED(coldpress_create_from_memory(NULL, "", 0, 1), bad, NULL, "null pointer");
    REFUSED(coldpress_create(&none, WEIGHTS, -1), bad, NULL, "threads");
    REFUSED(coldpress_create(&none, WEIGHTS, INT32_MAX), bad, NULL, "threads");
    CHECK(none == NULL);
    REFUSED(run(NULL, small), bad, NULL, "null pointer");
    REFUSED(coldpress_reserve(NULL, small.in, INPUTS), bad, NULL, "null pointer");
    REFUSED(coldpress_run(model, NULL, INPUTS, outputs, OUTPUTS), bad, model, "null pointer");
    REFUSED(coldpress_run(model, small.in, INPUTS, NULL, OUTPUTS), bad, model, "null pointer");
    REFUSED(coldpress_reserve(model, NULL, INPUTS), bad, model, "null pointer");
    coldpress_model *other = (coldpress_model *)small.in;
    REFUSED(run(other, small), bad, other, "not an instance");
    REFUSED(coldpress_free(other), bad, other, "not an instance");
    CHECK(coldpress_free(NULL) == COLDPRESS_OK);

    /* The last output is the tokens as they came, so it would fit. */
    CHECK(coldpress_run(model, small.in, INPUTS, outputs, OUTPUTS) == COLDPRESS_OK);
    Inputs again = {{small.in[PICTURES], outputs[OUTPUTS - 1]}};
    REFUSED(run(model, again), bad, model, "input 1 is an output of the last run");
    CHECK(digest(model, small) == small_answer);
    coldpress_free(model);
}

static void refuse_index(coldpress_model *model, Inputs inputs, int64_t place, int64_t index) {
    int64_t *token = (int64_t *)inputs.in[TOKENS].data + place, before = *token;
    *token = index;
    REFUSED(run(model, inputs), COLDPRESS_BAD_INDEX, model, "out of bounds");
    *token = before;
}

static void bad_indices(void) {
    const int64_t indices[] = {WORDS, -1, 1LL << 32, INT64_MAX, INT64_MIN};
    coldpress_model *model = created(3);
    for (int choice = 0; choice < COUNT(indices); choice++) {
        refuse_index(model, small, 0, indices[choice]);
        refuse_index(model, large, MOST_BATCH * MOST_LENGTH - 1, indices[choice]);
    }
    CHECK(digest(model, large) == large_answer);
    coldpress_free(model);
}

static char *content_of(const char *path, int64_t *bytes, int shift) {
    int file = open(path, O_RDONLY);
    *bytes = lseek(file, 0, SEEK_END);
    char *content = malloc(*bytes + shift);
    CHECK(pread(file, content + shift, *bytes, 0) == *bytes && !close(file));
    return content;
}

static const char *const BAD_FILES[][2] = {
    {"missing", "cannot be opened"}, {"", "cannot be opened"}, {"empty", "empty"}, {"folder", "not a file"},
    {"pipe", "not a file"}, {"model.h", "not Coldpress"}, {"short", "truncated"}, {"halved", "truncated"},
    {"longer", "more after"}, {"flipped", "checksum"}, {"swapped", "checksum"}, {"foreign", "another model's"},
    {NULL, "file of their own"},
};

static void refuse_file(int choice) {
    coldpress_model *model;
    REFUSED(coldpress_create(&model, BAD_FILES[choice][0], 2), COLDPRESS_BAD_WEIGHTS, model, BAD_FILES[choice][1]);
}

static void bad_weights(void) {
    coldpress_model *living = created(1), *model;
    for (int choice = 0; choice < COUNT(BAD_FILES); choice++) refuse_file(choice);
    int64_t bytes;
    char *content = content_of(WEIGHTS, &bytes, 0);
    const int64_t sizes[] = {INT64_MIN, -1, 0, 63, 64, bytes - 1, bytes + 1, INT64_MAX};
    for (int choice = 0; choice < COUNT(sizes); choice++)
        REFUSED(coldpress_create_from_memory(&model, content, sizes[choice], 1), COLDPRESS_BAD_WEIGHTS, NULL, "trunc");
    REFUSED(coldpress_create_from_memory(&model, NULL, bytes, 1), COLDPRESS_BAD_WEIGHTS, NULL, "weights");
    for (int64_t at = 0; at < bytes; at += at < 64 || at > bytes - 400 ? 1 : 331) {
        content[at] ^= 1 << at % 8;
        REFUSED(coldpress_create_from_memory(&model, content, bytes, 1), COLDPRESS_BAD_WEIGHTS, NULL, "weights");
        content[at] ^= 1 << at % 8;
    }
    CHECK(digest(living, small) == small_answer);
    free(content), coldpress_free(living);
}

static void from_memory(int shift, int threads) {
    coldpress_model *model;
    int64_t bytes;
    char *content = content_of(WEIGHTS, &bytes, shift);
    CHECK(coldpress_create_from_memory(&model, content + shift, bytes, threads) == COLDPRESS_OK);
    CHECK(digest(model, small) == small_answer);
    coldpress_free(model), free(content);
}

/* Inputs are never written, need no alignment, and are not read beyond either end. */
static void edges(void) {
    coldpress_model *model = created(2);
    const size_t room = 1 << 16;
    char *pages = mmap(NULL, 5 * room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int size = 1; size <= MOST_LENGTH; size++) {
        Inputs inputs = inputs_of(1 + size % 5, size), moved = inputs;
        for (int way = 0; way < 3; way++) {
            for (int number = 0; number < INPUTS; number++) {
                char *own = pages + (1 + 2 * number) * room;
                size_t bytes = inputs.in[number].bytes;
                mprotect(own, room, PROT_READ | PROT_WRITE);
                moved.in[number].data = memcpy(own + (way < 2 ? (size_t)way : room - bytes), inputs.in[number].data, bytes);
                mprotect(own, room, PROT_READ);
            }
            CHECK(digest(model, moved) == digest(model, inputs));
        }
        drop(inputs);
    }
    munmap(pages, 5 * room), coldpress_free(model);
    for (int shift = 0; shift < 9; shift++) from_memory(shift, 1);
}

static void no_allocation(void) {
    long at_first = allocations;
    coldpress_model *model = created(3);
    CHECK(allocations > at_first);
    for (int batch = 1; batch <= MOST_BATCH; batch++)
        for (int length = 1; length <= MOST_LENGTH; length++) {
            Inputs inputs = inputs_of(batch, length);
            long before = allocations;
            CHECK(run(model, inputs) == COLDPRESS_OK);
            refuse_index(model, inputs, 0, WORDS);
            CHECK(allocations == before);
            drop(inputs);
        }
    coldpress_free(model);
}

/* Whether `create` came to its allocation of that number, which fails. It may then make do with less, or refuse. */
static int create_short_of_memory(int number) {
    coldpress_model *model;
    failing = allocations + number;
    int status = coldpress_create(&model, WEIGHTS, 3), was_reached = allocations > failing;
    failing = -1;
    if (status) CHECK(!model && *coldpress_last_error(NULL) && (status == COLDPRESS_NO_MEMORY || number == 0));
    else CHECK(digest(model, small) == small_answer);
    coldpress_free(model);
    return was_reached;
}

static void no_memory(void) {
    int number = 0;
    while (create_short_of_memory(number)) number++;
    CHECK(number > 5);

    coldpress_model *model;
    failing = allocations + 2; /* after the file and the instance comes the working memory, which is then halved */
    CHECK(coldpress_create(&model, WEIGHTS, 1) == COLDPRESS_OK);
    REFUSED(run(model, large), COLDPRESS_NOT_RESERVED, model, "call reserve");
    failing = allocations;
    REFUSED(coldpress_reserve(model, large.in, INPUTS), COLDPRESS_NO_MEMORY, model, "cannot be had");
    CHECK(digest(model, small) == small_answer);
    CHECK(coldpress_reserve(model, large.in, INPUTS) == COLDPRESS_OK && digest(model, large) == large_answer);
    coldpress_free(model);
}

static void threads(void) {
    const int counts[] = {0, 2, 3, 7, 64};
    for (int choice = 0; choice < COUNT(counts); choice++) {
        int before = entries("/proc/self/task");
        coldpress_model *model = created(counts[choice]);
        CHECK(counts[choice] != 64 || entries("/proc/self/task") > before + 50);
        for (int turn = 0; turn < 5; turn++) CHECK(digest(model, large) == large_answer);
        coldpress_free(model);
    }
}

static void *use_own_instances(void *unused) {
    for (int turn = 0; turn < 10; turn++) {
        coldpress_model *model = created(1 + turn % 2);
        CHECK(digest(model, large) == large_answer && digest(model, small) == small_answer);
        CHECK(coldpress_free(model) == COLDPRESS_OK);
    }
    return unused;
}

static void instances(void) {
    pthread_t others[4];
    for (int number = 0; number < COUNT(others); number++) pthread_create(others + number, NULL, use_own_instances, NULL);
    for (int number = 0; number < COUNT(others); number++) pthread_join(others[number], NULL);
}

/* Another thread is held within a call to the library, at its allocation of some number. */

static _Thread_local int allocations_until_held = -1;
static pthread_barrier_t meeting;

static void hold(void) {
    if (allocations_until_held-- == 0) pthread_barrier_wait(&meeting), pthread_barrier_wait(&meeting);
}

static void *held_in_reserve(void *model) {
    allocations_until_held = 0;
    CHECK(coldpress_reserve(model, large.in, INPUTS) == COLDPRESS_OK);
    return NULL;
}

static void *held_in_create(void *unused) {
    allocations_until_held = 3; /* that for the weights, under the library's lock */
    coldpress_free(created(1));
    return unused;
}

static pthread_t start_held(void *(*work)(void *), void *argument) {
    pthread_t other;
    pthread_barrier_init(&meeting, NULL, 2);
    on_allocation = hold;
    pthread_create(&other, NULL, work, argument);
    pthread_barrier_wait(&meeting);
    return other;
}

static void finish_held(pthread_t other) {
    pthread_barrier_wait(&meeting);
    pthread_join(other, NULL);
    pthread_barrier_destroy(&meeting);
}

static coldpress_model *with_half_its_memory(void) {
    failing = allocations + 2;
    return created(1);
}

static void busy(void) {
    coldpress_model *model = with_half_its_memory();
    pthread_t other = start_held(held_in_reserve, model);
    REFUSED(run(model, small), COLDPRESS_BUSY, model, "another thread");
    REFUSED(coldpress_reserve(model, small.in, INPUTS), COLDPRESS_BUSY, model, "another thread");
    int status = coldpress_free(model);
    finish_held(other);
    REFUSED(status, COLDPRESS_BUSY, model, "another thread");
    CHECK(digest(model, large) == large_answer);
    coldpress_free(model);
}

/* A child can use and free an instance of its parent's, and make its own. */
static void work_in_child(coldpress_model *inherited) {
    int status, child = fork();
    if (!child) {
        alarm(60);
        if (inherited) CHECK(digest(inherited, small) == small_answer);
        if (inherited) CHECK(!coldpress_reserve(inherited, large.in, INPUTS) && digest(inherited, large) == large_answer);
        CHECK(coldpress_free(inherited) == COLDPRESS_OK);
        CHECK(digest(created(2), large) == large_answer);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void forks(void) {
    coldpress_model *model = created(3);
    CHECK(digest(model, large) == large_answer);
    work_in_child(model);
    CHECK(digest(model, large) == large_answer);
    coldpress_free(model);

    pthread_t other = start_held(held_in_create, NULL);
    work_in_child(NULL);
    finish_held(other);

    other = start_held(held_in_reserve, model = with_half_its_memory());
    work_in_child(model);
    finish_held(other);
    coldpress_free(model);
}

static int cycle_count;

static void cycles(void) {
    for (int cycle = 0; cycle < cycle_count; cycle++) {
        coldpress_model *model = created(1 + cycle % 3), *second = cycle % 7 == 1 ? created(2) : NULL;
        Inputs inputs = inputs_of(cycle % 50 == 1 ? MOST_BATCH : 1 + cycle % 3, 1 + cycle * 7 % MOST_LENGTH);
        uint64_t answer = digest(model, inputs);
        if (cycle % 4 == 0) refuse_index(model, inputs, 0, WORDS + cycle);
        inputs.in[cycle % INPUTS].bytes++;
        REFUSED(run(model, inputs), COLDPRESS_BAD_SHAPE, model, "bytes");
        inputs.in[cycle % INPUTS].bytes--;
        CHECK(coldpress_free(model) == COLDPRESS_OK);
        if (second) CHECK(digest(second, inputs) == answer && coldpress_free(second) == COLDPRESS_OK);
        drop(inputs);
        refuse_file(cycle % COUNT(BAD_FILES));
        if (cycle % 10 == 0) from_memory(0, 2), create_short_of_memory(cycle / 10 % 10);
    }
}

#define SCENARIO(name) {#name, name}

int main(int count, char **arguments) {
    const struct { const char *name; void (*play)(void); } scenarios[] = {
        SCENARIO(bad_inputs), SCENARIO(bad_arguments), SCENARIO(bad_indices), SCENARIO(bad_weights), SCENARIO(edges),
        SCENARIO(no_allocation), SCENARIO(no_memory), SCENARIO(threads), SCENARIO(instances), SCENARIO(busy),
        SCENARIO(forks), SCENARIO(cycles),
    };
    int files = entries("/proc/self/fd"), tasks = entries("/proc/self/task"), played = 0;
    cycle_count = count > 2 ? atoi(arguments[2]) : 100;
    small = inputs_of(2, 5), large = inputs_of(MOST_BATCH, MOST_LENGTH);
    coldpress_model *model = created(1);
    small_answer = digest(model, small), large_answer = digest(model, large);
    coldpress_free(model);
    for (int number = 0; number < COUNT(scenarios); number++)
        if (!strcmp(scenarios[number].name, arguments[1])) scenarios[number].play(), played++;
    drop(small), drop(large);
    for (int turn = 0; turn < 1000 && entries("/proc/self/task") > tasks; turn++) usleep(10000); /* /proc lags a join */
    CHECK(played && !mappings && entries("/proc/self/fd") == files && entries("/proc/self/task") == tasks);
    return 0;
}
